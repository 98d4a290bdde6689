"""The standard baselines: Reset, Finetune, MultiHead and LargeBuffer."""

from typing import Any

import numpy as np

from crlbench import Array, Policy, Spec

from ..heads import Heads
from ..settings import Presets
from .learner import DQN
from .policies import ValuePolicy


class Finetune(DQN):
    """Keeps its networks and optimiser, and empties its replay."""

    needs = "boundaries"

    def begin_task(self, task: int | None) -> None:
        self.replay.clear()
        self.explore(self.every_run)


class Reset(Finetune):
    """Learns every task from scratch."""

    def begin_task(self, task: int | None) -> None:
        self.start_over()


class Untold(DQN):
    """Is told nothing, unless it is to start afresh at each switch, as in FAME's release."""

    def __init__(self, spec: Spec, *, reinitialise: bool = False, **settings: Any) -> None:
        super().__init__(spec, **settings)
        self.reinitialise = reinitialise

    @staticmethod
    def needs_for(settings: dict[str, Any]) -> str:
        return "boundaries" if settings.get("reinitialise") else "nothing"

    def begin_task(self, task: int | None) -> None:
        if self.reinitialise:
            self.start_over()


class LargeBuffer(Untold):
    """Keeps a replay that outlasts a task."""

    presets: Presets = {
        "*": {"replay_size": 150_000},
        "minatar/paper": {"replay_size": 500_000, "learning_rate": 1e-4},
        "forage/paper": {"replay_size": 250_000},
    }


def new_heads(agent: DQN) -> Heads:
    part = agent.architecture.mask([agent.architecture.head])
    return Heads(part, agent.new_weights, agent.spec.num_tasks)


class MultiHead(DQN):
    """One shared trunk, and one head for each task."""

    needs = "task-id"

    def __init__(self, spec: Spec, *, reinitialise: bool = False, **settings: Any) -> None:
        super().__init__(spec, **settings)
        self.reinitialise = reinitialise  # start afresh at each switch, as FAME's release does
        self.heads = new_heads(self)
        self.parameter_count += self.heads.extra_parameters

    def begin_task(self, task: int | Array) -> None:
        weights = self.online.weights()
        if self.reinitialise:
            weights, self.heads = self.new_weights(), new_heads(self)
        self.restart(self.heads.switch(weights, np.atleast_1d(task)), self.every_run)
        self.replay.clear()
        self.explore(self.every_run)

    def policy(self, task: int | None, run: int = 0) -> Policy:
        assert task is not None
        weights = self.heads.fitted(self.online.weights(), task, run)
        return ValuePolicy(self.encode, self.network(weights))
