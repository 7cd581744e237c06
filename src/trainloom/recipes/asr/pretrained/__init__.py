"""Recognisers on encoders that transformers implements. It is slow to import, so this is too."""
