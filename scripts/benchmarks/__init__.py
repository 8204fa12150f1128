"""A module for each NAME of benchmark.py. Its `run(args, folder)` returns what to report."""
