"""A run's `report.html`, and logging to TensorBoard and Weights & Biases."""
