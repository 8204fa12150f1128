"""What stands between this package and its hosts: patches of fairseq, loading of models, and devices."""
