"""What things are: agents, suites, settings and runs."""
