"""Runs many policies and settings on one test set, and scores, compares and plots them."""
