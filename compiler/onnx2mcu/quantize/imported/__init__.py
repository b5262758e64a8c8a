"""Models that come with their own scales."""
