"""Progressive networks (Rusu et al., 2016) on PPO. The lateral connections are in network.py."""

from typing import Any

from crlbench import Spec

from .learner import PPO
from .network import HEADS, SampledPolicy


class ProgNet(PPO):
    """Each new task trains a new column, which also reads the frozen columns before it.

    A revisit trains only the task's heads, since later columns depend on the rest.
    """

    needs = "task-id"

    def __init__(self, spec: Spec, **settings: Any) -> None:
        super().__init__(spec, **settings)
        self.network.activates_last = not self.network.convolutional  # as in CompoNet's code
        self.columns = [self.frozen(self.weights.named())]  # by task, as each was when left
        self.task = 0

    def begin_task(self, task: int) -> None:
        if self.steps:
            self.columns[self.task] = self.frozen(self.weights.named())
            if task < len(self.columns):
                kept = {name: x.cpu().numpy() for name, x in self.columns[task].items()}
                self.weights = self.trainable(kept)
                self.weights.restrict(self.weights.mask(*HEADS)[None])
            else:  # tasks are numbered by their first visits
                self.weights = self.trainable(self.network.initial(self.weights_rng, task + 1))
                self.columns.append(self.frozen(self.weights.named()))
                self.parameter_count += self.weights.count
            self.task, self.frozen_columns = task, self.columns[:task]
            self.outputs.forget()
            self.update.forget()
        self.restart_schedule(self.spec.steps_per_task)

    def policy(self, task: int | None) -> SampledPolicy:
        """A task not yet seen gets the newest column."""
        assert task is not None
        if min(task, len(self.columns) - 1) == self.task:
            return super().policy(task)
        return SampledPolicy(self.network, self.columns[: task + 1], self.spec.device)
