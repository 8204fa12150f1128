"""Adapts the libraries that this package runs on: patches of fairseq, the loading of models, and devices."""
