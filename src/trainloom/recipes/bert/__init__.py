"""Masked-LM and next-sentence pretraining of a text encoder."""
