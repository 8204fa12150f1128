"""Searches for and samples translations, and runs the decoders that they need."""
