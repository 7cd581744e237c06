"""What `classify`, `tag` and `embed` share."""
