"""ClonEx (Wołczyk et al., arXiv 2209.13900): clone the policies that ended the earlier tasks."""

from typing import Any

import numpy as np

from ..settings import Count, NonNegative, Presets
from ..shared.rehearsal import Samples
from .finetune import Finetune

PIECE = 500  # states that are recorded at once


class ClonEx(Finetune):
    """L = L_learner + λ·mean KL(π_kept ‖ π), on states kept from the end of each other task.

    On DQN, the term is λ·mean (Q − Q_kept)².
    """

    needs = "task-id"
    presets: Presets = {
        "*/smoke": {"kept_states": 32},
        "dqn:*": {"strength": 1.0, "cloned_states": 32},
        "ppo:*": {"strength": 1.0},
        "ppo:atari-*/[qp]*": {"kept_states": 1000},  # a rollout has no more
    }

    def __init__(
        self,
        learner: Any,
        *,
        strength: NonNegative = 100.0,  # λ
        kept_states: Count = 10_000,  # of each task
        cloned_states: Count = 128,  # in each update
        reset_adam: bool = True,  # at each boundary
    ) -> None:
        super().__init__(learner)
        self.strength, self.reset_adam = strength, reset_adam
        self.kept_states, self.cloned_states = kept_states, cloned_states
        self.kept: dict[int, Samples] = {}

    def begin_task(self, task: Any) -> None:
        super().begin_task(task)
        if self.reset_adam:
            self.learner.restart_optimisers()
        self.task = task
        self.kept.pop(task, None)  # or a task that returns would be held to its old policy
        self.clone()

    def clone(self) -> None:
        term = "value" if self.learner.name == "dqn" else "policy"
        draw = self.draw if self.kept and self.strength else None
        self.learner.rehearse(self, draw, **{term: self.strength})

    def end_task(self) -> None:
        learner = self.learner
        sizes = [min(PIECE, self.kept_states - i) for i in range(0, self.kept_states, PIECE)]
        pieces = [learner.record(learner.recent_samples(size)) for size in sizes]
        self.kept[self.task] = {
            name: np.concatenate([piece[name] for piece in pieces])
            for name in ("states", "outputs")
        }

    def draw(self) -> Samples:
        """An even share of the states from each task."""
        shares = [self.draw_from(task) for task in self.kept]
        return {name: np.concatenate([share[name] for share in shares]) for name in shares[0]}

    def draw_from(self, task: int) -> Samples:
        count = max(self.cloned_states // len(self.kept), 1)
        rows = self.learner.method_rng.integers(self.kept_states, size=count)
        return {name: column[rows] for name, column in self.kept[task].items()}
