"""Sorting texts by label."""
