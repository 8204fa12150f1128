"""Whole talks: finding their sentences as the words arrive, since translation models take a sentence at a time."""
