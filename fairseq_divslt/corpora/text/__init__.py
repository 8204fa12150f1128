"""Corpora of text: parallel sentences, treebanks and Meaningful Units."""
