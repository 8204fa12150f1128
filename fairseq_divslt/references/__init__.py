"""Writing extra references with a language model, and their review."""
