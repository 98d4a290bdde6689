"""PackNet (Mallya and Lazebnik, 2018) on DQN, with FAME's schedule of pruning and retraining."""

from typing import Any

from crlbench import Array, Policy, Spec, Step

from ..ownership import Packing, prune_step
from ..settings import Fraction
from .baselines import new_heads
from .learner import DQN
from .policies import ValuePolicy


class PackNet(DQN):
    """Each task trains the free weights, keeps its share of them, and freezes it for good."""

    needs = "task-id"

    def __init__(
        self,
        spec: Spec,
        *,
        prune_at: Fraction = 0.8,  # of a first visit; the rest retrains the share that is kept
        explore_revisits: bool = True,  # anneal ε again on a task that is already learned
        **settings: Any,
    ) -> None:
        super().__init__(spec, **settings)
        self.prune_after, self.explore_revisits = prune_step(spec, prune_at), explore_revisits
        trunk = self.architecture.trunk
        parts = [layer.weights for layer in trunk], [layer.biases for layer in trunk]
        self.packing = Packing(self.online, new_heads(self), *parts)
        self.parameter_count += self.packing.heads.extra_parameters

    def begin_task(self, task: int | Array) -> None:
        self.packing.begin(task)
        self.prune_step = self.steps + self.prune_after
        self.restart(self.online.weights(), self.every_run)
        self.replay.clear()
        self.explore(self.packing.first_visit | self.explore_revisits)

    def observe(self, step: Step) -> None:
        super().observe(step)
        if self.steps == self.prune_step:
            self.packing.prune()

    def policy(self, task: int | None, run: int = 0) -> Policy:
        assert task is not None
        return ValuePolicy(self.encode, self.network(self.packing.weights_for(task, run)))
