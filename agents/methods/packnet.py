"""PackNet (Mallya and Lazebnik, 2018), with FAME's schedule of pruning and retraining.

A task trains the free weights, prunes to its share, retrains that, and freezes it for good.
A revisit trains only the task's head.
"""

from typing import Annotated, Any

import numpy as np

from crlbench import Array, Policy, Step, UsageError

from ..settings import Fraction, On
from .method import Method
from .multihead import Heads
from .reset import Reset

FREE = np.iinfo(np.int32).max


class PackNet(Method):
    needs = "task-id"

    def __init__(
        self,
        learner: Any,
        *,
        prune_at: Fraction = 0.8,  # of a first visit; the rest retrains the share that is kept
        explore_revisits: Annotated[bool, On("dqn")] = True,  # anneal ε again on a learned task
    ) -> None:
        super().__init__(learner)
        spec, self.network, self.explore_revisits = learner.spec, learner.online, explore_revisits
        if spec.steps_per_task is None:
            raise UsageError("packnet needs tasks that last a known number of steps.")
        # On PPO it prunes between two rollouts if it can, so that each comes from one policy.
        steps, rollout = max(round(prune_at * spec.steps_per_task), 1), learner.rollout_steps
        self.prune_after = steps - steps % rollout or steps + -steps % spec.num_envs

        self.heads = Heads(learner)
        learner.parameter_count += self.heads.extra_parameters
        trunk = [name for name in self.network.parts if name not in self.network.head]
        # A layer's weights are shared out. Biases, and other vectors, belong to the first task.
        self.layers = [
            name for name in trunk if len(self.network.shapes[name]) > 1 and "bias" not in name
        ]
        self.vectors = self.network.mask(*trunk) & ~self.network.mask(*self.layers)
        self.owner = np.where(self.network.mask(*trunk), FREE, -1).astype(np.int32)
        self.claimed = 0  # tasks are numbered by their first visits
        # The network holds the weights that the current task may not use at zero. Those are later
        # tasks' on a revisit, and the free ones while retraining. Their values wait here.
        self.shelved, self.in_use = self.network.weights(), np.ones(len(self.owner), bool)

    def begin_task(self, task: Any) -> None:
        self.task, self.first_visit = task, task >= self.claimed
        self.prune_step = self.learner.steps + self.prune_after
        self.train_only(self.heads.switch(self.all_weights(), task), self.owner == FREE)
        self.learner.restart()
        self.learner.start_task(explore=self.first_visit or self.explore_revisits)

    def observe(self, step: Step) -> None:
        super().observe(step)
        if self.learner.steps == self.prune_step and self.first_visit:
            weights = self.all_weights()
            self.claim(weights)
            self.train_only(weights, self.owner == self.task)

    def claim(self, weights: Array) -> None:
        """Give the next task the ⌊n / tasks⌋ largest free weights of each layer of n."""
        for layer in map(self.network.parts.get, self.layers):
            owner = self.owner[layer]
            free = np.flatnonzero(owner == FREE)
            largest = np.argsort(-np.abs(weights[layer][free]), kind="stable")
            owner[free[largest[: len(owner) // self.learner.spec.num_tasks]]] = self.claimed
        self.owner[self.vectors] = 0
        self.claimed += 1

    def used_by(self, task: int) -> Array:
        """A task uses its own weights and those of earlier tasks; until it claims, all of them."""
        return self.owner <= (task if task < self.claimed else FREE)

    def train_only(self, weights: Array, share: Array) -> None:
        """Use what the task may use, and train its head and, on a first visit, `share`."""
        self.shelved, self.in_use = weights, self.used_by(self.task)
        self.network.load(np.where(self.in_use, weights, 0))
        self.network.restrict(self.heads.part | (share & self.first_visit))

    def all_weights(self) -> Array:
        return np.where(self.in_use, self.network.averaged(), self.shelved)

    def policy(self, task: Any) -> Policy:
        weights = self.heads.fitted(self.all_weights(), task)
        return self.learner.policy_of(np.where(self.used_by(task), weights, 0))

    @classmethod
    def objection(cls, other: type[Method]) -> str | None:
        if other.overrides("after_update") or issubclass(other, Reset):
            return f"{other.__name__} would change the weights that PackNet has frozen"
        return None
