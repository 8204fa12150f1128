"""The live page of `divslt serve`, and its server."""
