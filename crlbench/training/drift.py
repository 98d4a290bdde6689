"""Attributes that move in a straight line, from the last task's values to the present task's."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.attributes import restore_attributes, set_attributes
from ..core.run import Run
from ..core.suite import Suite
from ..core.task import Task

MAX_MOVES = 1000  # in a task, since setting attributes costs as much as many steps


@dataclass(frozen=True)
class Drift:
    """The task's last step, or its last episode, is played at exactly its own values."""

    name: str
    task: Task
    start: dict[str, Any]
    length: int  # in steps of each environment, or in episodes
    by_episodes: bool

    def share(self, spent: int) -> float:
        """How far along the line the attributes are, once this much of the task is over."""
        moves = min(self.length, MAX_MOVES)
        return min(-(-(spent + 1) * moves // self.length), moves) / moves

    def attributes(self, spent: int) -> dict[str, Any]:
        if (share := self.share(spent)) == 1:
            return self.task.attributes
        return self.task.attributes | {
            path: (first + share * np.subtract(self.task.attribute(path), first)).tolist()
            for path, first in self.start.items()
        }

    def suite_at_start(self, suite: Suite) -> Suite:
        """In which the task is built, and first reset, with the values that it starts from."""
        task = self.task.model_copy(update={"attributes": self.attributes(0)})
        return suite.model_copy(update={"tasks": suite.tasks | {self.name: task}})

    def place(self, envs: Sequence[Any], spent: int) -> None:
        attributes = self.attributes(spent)
        for env in envs:
            restore_attributes(env)
            set_attributes(env, attributes)

    def move(self, envs: Sequence[Any], spent: int, further: int) -> None:
        if self.share(spent + further) != self.share(spent):
            self.place(envs, spent + further)


def drift_at(run: Run, position: int) -> Drift | None:
    """None where nothing moves, as in a life's first task."""
    suite, budget = run.entry.suite, run.entry.suite.budget(run.entry.budget)
    name = run.tasks[position]
    last, task = suite.tasks[run.tasks[max(position - 1, 0)]], suite.tasks[name]
    start = {x: last.attribute(x) for x in suite.drift if last.attribute(x) != task.attribute(x)}
    length = budget.length // run.entry.public.num_envs
    return Drift(name, task, start, length, budget.unit == "episodes") if start else None
