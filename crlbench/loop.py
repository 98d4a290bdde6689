"""The one run loop."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

from .calls import Calls
from .recorder import recorder_for
from .run import Run
from .stepping import Environments


class Life:
    """An agent part of the way through its sequence. At any pause, it pickles as a checkpoint.

    Given several runs, they live in lockstep.
    """

    def __init__(self, runs: Sequence[Run], agent_class: Callable[..., Any]) -> None:
        self.runs, entry = runs, runs[0].entry
        self.suite, self.budget = entry.suite, entry.suite.budget(entry.budget)
        self.calls = Calls(runs, agent_class)
        self.agent = self.calls.agent
        self.recorders = [recorder_for(self.calls, row) for row in range(len(runs))]
        self.edges = self.suite.bin_edges(entry.budget)
        self.envs: Environments | None = None
        self.between_tasks = True
        self.steps = self.position = self.bin = 0
        self.spent = {"steps": 0, "episodes": 0}  # on this task; the budget counts one of them

    @property
    def progress(self) -> float:
        share = self.spent[self.budget.unit] / self.budget.length
        return (self.position + share) / len(self.runs[0].tasks)

    @property
    def finished(self) -> bool:
        return self.position == len(self.runs[0].tasks)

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

    def _train(self, until: int, deadline: float, last_step: float) -> bool:
        assert self.envs is not None
        envs, spent = self.envs, self.spent
        unit, cap, stride = self.budget.unit, self.budget.steps_per_task, self.budget.num_envs
        while spent[unit] < until and spent["steps"] < cap:
            step, ended = envs.step(self.calls.actions(envs))
            self.agent.observe(step)
            self.steps += stride
            spent["steps"] += stride
            for episode in ended:
                spent["episodes"] += 1
                self.recorders[episode.row // stride].episode(self.position, episode)
            if time.monotonic() > deadline or self.steps >= last_step:
                return False
        return True

    def _begin_task(self) -> None:
        rows = [row for run in self.runs for row in run.training_rows(self.position)]
        tasks, seeds, run_seeds = zip(*rows, strict=True)
        if self.envs is None:
            task_length = self.budget.steps_per_task // self.budget.num_envs
            self.envs = Environments(self.suite, tasks, seeds, run_seeds, task_length)
        else:
            self.envs.switch(tasks)
        self.between_tasks = False
        self.calls.begin_task(self.position)

    def _close_bin(self) -> None:
        offset = self.position * self.budget.length
        start, end = (offset + edge for edge in self.edges[self.bin : self.bin + 2])
        for recorder in self.recorders:
            recorder.close_bin(self.position, self.bin, start, end)
        self.bin += 1

    def _end_task(self) -> None:
        assert self.envs is not None
        if self.suite.switch == "cut" or self.position + 1 == len(self.runs[0].tasks):
            self.envs.close()
            self.envs = None
        self._evaluate("before")
        self.calls.end_task()
        self._evaluate("after")
        self.between_tasks = True
        self.position += 1
        self.bin, self.spent = 0, dict.fromkeys(self.spent, 0)

    def _evaluate(self, stage: str) -> None:
        for recorder in self.recorders:
            recorder.evaluate(self.position, stage)
