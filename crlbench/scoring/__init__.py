"""Numbers from stored tables."""
