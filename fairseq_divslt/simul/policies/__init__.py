"""Policies: a segmenter says when to translate, and a commit rule how much of that translation to write."""
