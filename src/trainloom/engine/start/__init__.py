"""Everything before step one: resolving settings, sizing the run, and resuming."""
