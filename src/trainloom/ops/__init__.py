"""Optimised kernels, each beside the reference implementation that it is tested against.

Each public function picks the fastest implementation for its inputs' device, dtype and shape.
"""
