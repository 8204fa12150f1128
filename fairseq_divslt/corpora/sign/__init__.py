"""Corpora of sign language clips with their translations."""
