"""One life: the run loop, its environments, and what it records."""
