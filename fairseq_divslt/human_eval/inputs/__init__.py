"""Readers of what a campaign is made from. Each gives pairs."""
