"""What a run shows of itself: `report.html`, trackers and the model card."""
