"""Generated corpora, and the commands that the demo runs on them."""
