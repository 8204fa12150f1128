"""Readers of published corpora, prepared folders, and the datasets that fairseq batches."""
