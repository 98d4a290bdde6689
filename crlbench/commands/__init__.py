"""One file for each command, with the function behind it."""
