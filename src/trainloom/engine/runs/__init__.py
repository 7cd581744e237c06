"""The run folder: its checkpoints, metrics and model, and resuming from them."""
