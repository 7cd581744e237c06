"""The recipes. Each is a package whose `spec.py` declares it, and `registry.py` lists them."""
