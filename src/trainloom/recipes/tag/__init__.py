"""Tagging words: parts of speech, or named entities."""
