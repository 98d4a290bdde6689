"""Calling an agent: only the methods that it has, and with no more than it may be told."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from .protocol import Array
from .run import Run
from .stepping import Environments


class Calls:
    """Several runs make a cohort, which lives inside one agent, one row each.

    That agent's `begin_task` gets an array, and its `policy` and `diagnostics` a `run` keyword.
    """

    def __init__(self, runs: Sequence[Run], agent_class: Callable[..., Any]) -> None:
        self.runs, entry = runs, runs[0].entry
        spec, *others = (run.spec() for run in runs)
        spec = dataclasses.replace(spec, other_seeds=tuple(other.seed for other in others))
        self.agent = agent_class(spec, **entry.settings)
        self.told_of_boundaries = entry.needs != "nothing"
        self.predicting = entry.suite.goal == "prediction"

    def actions(self, envs: Environments) -> Array:
        """In a prediction suite, the suite's own policy acts."""
        return envs.behaviour() if self.predicting else self.agent.act(envs.observations)

    def begin_task(self, position: int) -> None:
        if self.told_of_boundaries and hasattr(self.agent, "begin_task"):
            ids = [run.task_id(run.tasks[position]) for run in self.runs]
            self.agent.begin_task(ids[0] if len(ids) == 1 or ids[0] is None else np.array(ids))

    def end_task(self) -> None:
        if self.told_of_boundaries and hasattr(self.agent, "end_task"):
            self.agent.end_task()

    def policy(self, row: int, task: str) -> Any:
        return self.agent.policy(self.runs[row].task_id(task), **self._of(row))

    def diagnostics(self, row: int) -> Mapping[str, Any]:
        return self.agent.diagnostics(**self._of(row)) if hasattr(self.agent, "diagnostics") else {}

    def _of(self, row: int) -> dict[str, int]:
        return {"run": row} if len(self.runs) > 1 else {}
