"""The one run loop."""

import contextlib
import copy
import math
import time
from collections.abc import Callable
from typing import Any

from ..core.run import Run
from .drift import drift_at
from .environments import Environments
from .recorder import recorder_for


class Life:
    """An agent part of the way through its sequence. At any pause, it pickles as a checkpoint."""

    def __init__(self, run: Run, agent_class: Callable[..., Any]) -> None:
        self.run, entry = run, run.entry
        self.suite, self.budget = entry.suite, entry.suite.budget(entry.budget)
        self.agent = agent_class(run.spec(), **copy.deepcopy(entry.settings))
        self.recorder = recorder_for(run, self.agent)
        self.edges = self.suite.bin_edges(entry.budget)
        self.envs: Environments | None = None
        self.between_tasks = True
        self.steps = self.position = self.bin = 0
        self.spent = {"steps": 0, "episodes": 0}  # on this task; the budget counts one of them

    @property
    def progress(self) -> float:
        share = self.spent[self.budget.unit] / self.budget.length
        return (self.position + share) / len(self.run.tasks)

    @property
    def finished(self) -> bool:
        return self.position == len(self.run.tasks)

    def advance(self, seconds: float, steps: float = math.inf) -> None:
        """Live for about this long, or to the end of the task. Pauses change no result."""
        pause = time.monotonic() + seconds, self.steps + steps
        if self.between_tasks:
            self._begin_task()
        while self.bin < len(self.edges) - 1:
            if not self._train(self.edges[self.bin + 1], *pause):
                return
            self._close_bin()
        self._end_task()

    def close(self) -> None:
        """However the life ended, leave nothing of it running."""
        with contextlib.ExitStack() as stack:
            if self.envs is not None:
                stack.callback(self.envs.close)
            if hasattr(self.agent, "end_life"):
                self.agent.end_life()

    def _train(self, until: int, deadline: float, last_step: float) -> bool:
        assert self.envs is not None
        envs, spent, predicting = self.envs, self.spent, self.suite.goal == "prediction"
        unit, cap, stride = self.budget.unit, self.budget.steps_per_task, len(envs.observations)
        while spent[unit] < until and spent["steps"] < cap:
            # In a prediction suite, the suite's own policy acts.
            actions = envs.behaviour() if predicting else self.agent.act(envs.observations)
            step, ended = envs.step(actions)
            self.agent.observe(step)
            self.steps += stride
            spent["steps"] += stride
            for episode in ended:
                spent["episodes"] += 1
                self.recorder.episode(self.position, episode)
            if time.monotonic() > deadline or self.steps >= last_step:
                return False
        return True

    def _begin_task(self) -> None:
        tasks, seeds, run_seeds = zip(*self.run.training_rows(self.position), strict=True)
        drift = drift_at(self.run, self.position)
        if self.envs is None:
            task_length = self.budget.steps_per_task // len(tasks)
            self.envs = Environments(self.suite, tasks, seeds, run_seeds, task_length, drift=drift)
        else:
            self.envs.switch(tasks, drift)
        self.between_tasks = False
        self._tell("begin_task", self.run.task_id(tasks[0]))

    def _close_bin(self) -> None:
        offset = self.position * self.budget.length
        start, end = (offset + edge for edge in self.edges[self.bin : self.bin + 2])
        self.recorder.close_bin(self.position, self.bin, start, end)
        self.bin += 1

    def _end_task(self) -> None:
        assert self.envs is not None
        if self.suite.switch == "cut" or self.position + 1 == len(self.run.tasks):
            self.envs.close()
            self.envs = None
        self.recorder.evaluate(self.position, "before")
        self._tell("end_task")
        self.recorder.evaluate(self.position, "after")
        self.between_tasks = True
        self.position += 1
        self.bin, self.spent = 0, dict.fromkeys(self.spent, 0)

    def _tell(self, hook: str, *arguments: Any) -> None:
        """An agent that needs nothing never learns of a boundary."""
        if self.run.entry.needs != "nothing" and hasattr(self.agent, hook):
            getattr(self.agent, hook)(*arguments)
