"""Multi-reference and diversity metrics, and the reward."""
