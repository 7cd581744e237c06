"""Robot data, and simulated robots."""
