"""Training data that a translation model yields about itself, for prefix alignment and Meaningful Units."""
