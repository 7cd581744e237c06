"""What several speech recipes have in common."""
