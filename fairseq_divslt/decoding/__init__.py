"""Beam search and sampling, over encoder output."""
