"""Normalisation, tokenisers and vocabularies."""
