"""FAME with a guide in place of cloning: the meta learner acts while a fresh fast learner learns.

A network that has carried on from other games relearns slowly, and cloning forces gaps into its Q
that are far larger than the true ones. DQN learns off-policy, so it can be taught by data alone.
"""

from typing import Any

import numpy as np

from crlbench import Array, Spec

from ..probe import FRESH
from ..settings import Count, Presets
from .fame import FastAndMeta


class FameGuided(FastAndMeta):
    presets: Presets = {
        "minatar/*": {"guide_steps": 15_000},
        "minatar/smoke": {"guide_steps": 100},
        "minatar/paper": {"guide_steps": 150_000},
    }

    def __init__(
        self,
        spec: Spec,
        *,
        guide_steps: Count = 1000,  # the meta learner's share of the actions falls to 0 over these
        **settings: Any,
    ) -> None:
        super().__init__(spec, **settings)
        self.guide_steps = guide_steps
        self.guided, self.guided_until = ~self.every_run, 0

    def warm_up(self, choices: Array) -> None:
        """If the old fast learner won, the meta learner has just absorbed it, and guides too."""
        self.guided = choices != FRESH
        self.guided_until = self.steps + self.guide_steps
        self.restart(self.candidates[FRESH].weights(), self.every_run)
        self.explore(~self.guided)

    def greedy_actions(self, states: Array) -> Array:
        """Sharing single steps, not episodes, shows the learner its own mistakes from the start."""
        actions = super().greedy_actions(states)
        share = (self.guided_until - self.steps) / self.guide_steps
        if share > 0:
            led = [run for run in np.flatnonzero(self.guided) if self.rngs[run].random() < share]
            if led:
                actions[led] = self.engine.call(self.meta_logits, states)[led, 0].argmax(-1)
        return actions

    def meta_logits(self, states: Array) -> Array:
        return self.meta(states)
