"""Models that only predict emotions."""
