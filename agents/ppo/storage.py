"""Keeping observations so that each frame of a stack is held once."""

import numpy as np

from crlbench import Array

from ..networks import Encoding


class Storage:
    """Turns observations into states to keep, and states back into observations.

    The state of a channels-first image is an array of references to its planes. A plane that has
    only moved down the stack is the same object as before, and lives while any state refers to it.
    So states can be sliced, sampled and pickled like any array. Other observations are kept as
    they are.
    """

    def __init__(self, encoding: Encoding, rows: int) -> None:
        self.stacked = encoding.kind == "pixels" and encoding.channels_first
        self.shape = encoding.space.shape or ()
        self.latest = np.full((rows, self.shape[0] if self.stacked else 0), None)

    def keep(self, observations: Array) -> Array:
        """The states of one step's observations, a row for each environment."""
        if not self.stacked:
            return observations
        states = np.empty_like(self.latest)
        for row, stack in enumerate(observations):
            known = self.latest[row].tolist()
            for depth, plane in enumerate(stack):
                known.append(plane.tobytes())
                states[row, depth] = known[known.index(known[-1])]
        self.latest = states
        return states

    def restore(self, states: Array) -> Array:
        if not self.stacked:
            return states
        return np.frombuffer(bytearray().join(states.flat), np.uint8).reshape(-1, *self.shape)
