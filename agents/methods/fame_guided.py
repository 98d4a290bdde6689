"""FAME with a guide in place of cloning: the meta learner acts while a fresh fast learner learns.

A network that has carried on from other games relearns slowly, and cloning forces gaps into its Q
that are far larger than the true ones. DQN learns off-policy, so it can be taught by data alone.
"""

from typing import Any

from crlbench import Array

from ..settings import Count, Presets
from .fame import FastAndMeta
from .probe import FRESH


class FameGuided(FastAndMeta):
    learners = ("dqn",)
    presets: Presets = {
        "minatar/*": {"guide_steps": 15_000},
        "minatar/smoke": {"guide_steps": 100},
        "minatar/paper": {"guide_steps": 150_000},
        "minatar-long/quick": {"guide_steps": 3000},
        "minatar-long/paper": {"guide_steps": 30_000},
    }

    def __init__(
        self,
        learner: Any,
        *,
        guide_steps: Count = 1000,  # the meta learner's share of the actions falls to 0 over these
        **settings: Any,
    ) -> None:
        super().__init__(learner, **settings)
        self.guide_steps, self.guided_until = guide_steps, 0

    def warm_up(self, choice: int) -> None:
        """If the old fast learner won, the meta learner has just absorbed it, and guides too."""
        self.guided_until = 0 if choice == FRESH else self.learner.steps + self.guide_steps
        self.learner.restart(self.candidates[FRESH].weights())
        self.learner.resume(explore=choice == FRESH)

    def act(self, observations: Array) -> Array:
        """Sharing single steps, not episodes, shows the learner its own mistakes from the start."""
        learner = self.learner
        share = (self.guided_until - learner.steps) / self.guide_steps
        if self.probe is None and share > 0 and learner.rng.random() < share:
            return learner.epsilon_greedy(learner.play(self.meta, observations))
        return super().act(observations)
