"""Reads what a campaign is made from, and gives it as the pairs that `items` defines."""
