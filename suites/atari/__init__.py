"""Atari games as sequences of modes, on the Arcade Learning Environment."""
