"""MultiHead: one shared trunk, and an output layer for each task."""

from typing import Annotated, Any

from crlbench import Array, Policy

from ..settings import On
from .method import Method


class Heads:
    """The network holds the current task's head, and the others wait here."""

    def __init__(self, learner: Any) -> None:
        self.part = learner.online.mask(*learner.online.head)
        self.waiting = [one[self.part] for one in learner.new_heads(learner.spec.num_tasks)]
        self.current: int | None = None
        self.extra_parameters = sum(map(len, self.waiting[1:]))

    def fitted(self, weights: Array, task: int) -> Array:
        """These weights, changed in place to have the head of `task`."""
        if task != self.current:
            weights[self.part] = self.waiting[task]
        return weights

    def switch(self, weights: Array, task: int) -> Array:
        """Put away the head in `weights`, and fit that of `task` in its place."""
        if self.current is not None:
            self.waiting[self.current] = weights[self.part]
        weights, self.current = self.fitted(weights, task), task
        return weights


class MultiHead(Method):
    needs = "task-id"

    def __init__(
        self,
        learner: Any,
        *,
        reinitialise: Annotated[bool, On("dqn")] = False,  # at each switch, as FAME's code does
    ) -> None:
        super().__init__(learner)
        self.reinitialise, self.heads = reinitialise, Heads(learner)
        learner.parameter_count += self.heads.extra_parameters

    def begin_task(self, task: Any) -> None:
        weights = self.learner.online.averaged()
        if self.reinitialise:
            weights, self.heads = self.learner.new_weights(), Heads(self.learner)
        self.learner.restart(self.heads.switch(weights, task))
        self.learner.start_task()

    def policy(self, task: Any) -> Policy:
        return self.learner.policy_of(self.heads.fitted(self.learner.online.averaged(), task))
