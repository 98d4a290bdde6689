"""The stored format of runs and of published entries."""
