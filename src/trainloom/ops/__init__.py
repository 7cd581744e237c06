"""Tuned kernels, each beside the plain reference that it is tested against."""
