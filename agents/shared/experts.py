"""The control that shares nothing between tasks: what memory alone can buy."""

from dataclasses import replace
from typing import Any

import numpy as np

from crlbench import Array, Policy, Spec, Step


class SeparateLearners:
    """A learner for each task, kept whole between visits, replay included.

    It comes before a learner among a class's bases, and so has that learner's settings.
    """

    needs = "task-id"

    def __init__(self, spec: Spec, **settings: Any) -> None:
        kind: Any = next(one for one in type(self).__mro__ if not issubclass(one, SeparateLearners))
        # The first has the run's own seed, and so lives the same first task as Reset.
        others = np.random.SeedSequence(spec.seed).generate_state((spec.num_tasks or 1) - 1)
        seeds = [spec.seed, *others.tolist()]
        self.experts = [kind(replace(spec, seed=seed), **settings) for seed in seeds]
        self.expert = self.experts[0]
        self.parameter_count = sum(expert.parameter_count for expert in self.experts)
        self.updates = 0

    def begin_task(self, task: Any) -> None:
        self.expert = self.experts[task]
        if not self.expert.steps:
            self.expert.start_over()
        elif self.expert.name == "ppo":  # its rate has fallen to zero, and needs a new schedule
            self.expert.start_task()

    def end_task(self) -> None:
        self.updates = sum(expert.updates for expert in self.experts)

    def act(self, observations: Array) -> Array:
        return self.expert.act(observations)

    def observe(self, step: Step) -> None:
        self.expert.observe(step)

    def policy(self, task: Any) -> Policy:
        return self.experts[task].policy(task)

    def diagnostics(self) -> dict[str, Any]:
        return self.expert.diagnostics()
