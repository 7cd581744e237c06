"""Text embeddings, for search."""
