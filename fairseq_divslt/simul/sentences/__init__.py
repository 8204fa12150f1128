"""Finds the sentences of a source as it arrives, since translation models take one sentence at a time."""
