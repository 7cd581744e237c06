"""The training engine. It knows no modality; `loop.py` is the place to start reading."""
