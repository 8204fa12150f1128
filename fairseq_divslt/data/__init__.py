"""Corpus, clip and treebank readers, and the datasets that fairseq batches."""
