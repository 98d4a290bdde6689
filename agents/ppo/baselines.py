"""The standard baselines: Reset, Finetune and MultiHead. Each task gets a new optimiser."""

from typing import Any

import numpy as np

from crlbench import Spec

from ..heads import Heads
from .learner import PPO
from .network import HEADS, SampledPolicy


class Reset(PPO):
    """Learns every task from scratch."""

    needs = "boundaries"

    def begin_task(self, task: int | None) -> None:
        if self.steps:
            self.weights.load(self.new_weights())
        self.restart()


class Finetune(PPO):
    """Keeps its network."""

    needs = "boundaries"

    def __init__(self, spec: Spec, *, reset_heads: bool = False, **settings: Any) -> None:
        super().__init__(spec, **settings)
        self.reset_heads = reset_heads  # keep only the trunk, as CompoNet's and FAME's code does

    def begin_task(self, task: int | None) -> None:
        if self.steps and self.reset_heads:
            self.weights.load(self.with_new_heads())
        self.restart()


def new_heads(agent: PPO) -> Heads:
    """A pair of heads for each task. The first task has those that the network was born with."""
    heads = Heads(agent.weights.mask(*HEADS), agent.with_new_heads, agent.spec.num_tasks)
    heads.waiting[:, 0] = agent.weights.weights()[:, heads.part]
    return heads


class MultiHead(PPO):
    """One shared trunk, and a policy head and a value head for each task."""

    needs = "task-id"

    def __init__(self, spec: Spec, **settings: Any) -> None:
        super().__init__(spec, **settings)
        self.heads = new_heads(self)
        self.parameter_count += self.heads.extra_parameters

    def begin_task(self, task: int) -> None:
        self.weights.load(self.heads.switch(self.weights.weights(), np.array([task])))
        self.restart()

    def policy(self, task: int | None) -> SampledPolicy:
        assert task is not None
        return self.policy_of(self.heads.fitted(self.weights.weights(), task, 0))
