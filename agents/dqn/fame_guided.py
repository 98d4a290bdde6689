"""FAME with a guide in place of cloning: the meta learner acts while a fresh fast learner learns.

A network that has carried on from other games relearns slowly, and cloning forces gaps into its Q
that are far larger than the true ones. DQN learns off-policy, so it can be taught by data alone.
"""

from typing import Any

import numpy as np

from crlbench import Array, Spec

from ..probe import FAST, FRESH
from ..settings import Count, Presets
from .fame import FastAndMeta


class FameGuided(FastAndMeta):
    presets: Presets = {
        "minatar/*": {"guide_steps": 25_000},
        "minatar/smoke": {"guide_steps": 100},
        "minatar/paper": {"guide_steps": 250_000},
    }

    def __init__(
        self,
        spec: Spec,
        *,
        guide_steps: Count = 1000,  # the meta learner's share of the actions falls to 0 over these
        keep_fast: bool = True,  # go on with the fast learner if it wins the probe
        **settings: Any,
    ) -> None:
        super().__init__(spec, **settings)
        self.guide_steps, self.keep_fast = guide_steps, keep_fast
        self.guided, self.guided_until = ~self.every_run, 0

    def warm_up(self, choices: Array) -> None:
        kept = (choices == FAST) & self.keep_fast
        self.guided = (choices != FRESH) & ~kept
        self.guided_until = self.steps + self.guide_steps
        self.restart(self.candidates[FRESH].weights(), ~kept)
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
