"""Models that translate sign language clips."""
