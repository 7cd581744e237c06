"""The run folder: its checkpoints, metrics and model, and going on from them."""
