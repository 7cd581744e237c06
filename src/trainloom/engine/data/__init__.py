"""Data sets, their splits, and the seeded batch plan."""
