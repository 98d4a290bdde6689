"""The one run loop."""

import dataclasses
import functools
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .recorder import Recorder
from .run import Run
from .stepping import Environments


class Life:
    """An agent part of the way through its sequence. At any pause, it pickles as a checkpoint.

    Given several runs, it is a cohort: they live in lockstep, one row each, inside one agent.
    That agent's `begin_task` gets an array, and its `policy` and `diagnostics` a `run` keyword.
    """

    def __init__(self, runs: Sequence[Run], agent_class: Callable[..., Any]) -> None:
        self.runs, entry = runs, runs[0].entry
        self.suite, self.budget = entry.suite, entry.suite.budget(entry.budget)
        spec, *others = (run.spec() for run in runs)
        spec = dataclasses.replace(spec, other_seeds=tuple(other.seed for other in others))
        self.agent = agent_class(spec, **entry.settings)
        self.told_of_boundaries = entry.needs != "nothing"
        self.recorders = [Recorder(run) for run in runs]
        self.edges = self.suite.bin_edges(entry.budget)
        self.envs: Environments | None = None
        self.between_tasks = True
        self.steps = self.position = 0
        self.bin = self.task_steps = 0
        self.clock = 0  # steps or episodes into the task, whichever the budget counts

    @property
    def progress(self) -> float:
        return (self.position + self.clock / self.budget.length) / len(self.runs[0].tasks)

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
        agent, envs = self.agent, self.envs
        cap, stride = self.budget.steps_per_task, self.budget.num_envs
        cut_at = cap if self.suite.switch == "cut" else None
        predicting, counting_steps = self.suite.goal == "prediction", self.budget.unit == "steps"
        while self.clock < until and self.task_steps < cap:
            actions = envs.behaviour() if predicting else agent.act(envs.observations)
            step, ended = envs.step(actions)
            if self.task_steps + stride == cut_at:  # the episode is cut, and not scored
                step.truncated |= ~step.terminated
            agent.observe(step)
            self.steps += stride
            self.task_steps += stride
            self.clock += stride if counting_steps else len(ended)
            for episode in ended:
                run = episode.row // stride
                self.recorders[run].episode(self.position, episode, self._method("policy", run))
            if time.monotonic() > deadline or self.steps >= last_step:
                return False
        return True

    def _begin_task(self) -> None:
        rows = [row for run in self.runs for row in run.training_rows(self.position)]
        tasks, seeds, run_seeds = zip(*rows, strict=True)
        if self.envs is None:
            self.envs = Environments(self.suite, tasks, seeds, run_seeds)
        else:
            self.envs.switch(tasks)
        self.between_tasks = False
        if self.told_of_boundaries and hasattr(self.agent, "begin_task"):
            ids = [run.task_id(run.tasks[self.position]) for run in self.runs]
            self.agent.begin_task(ids[0] if len(ids) == 1 or ids[0] is None else np.array(ids))

    def _close_bin(self) -> None:
        offset = self.position * self.budget.length
        start, end = (offset + edge for edge in self.edges[self.bin : self.bin + 2])
        for row, recorder in enumerate(self.recorders):
            reports = hasattr(self.agent, "diagnostics")
            diagnostics = self._method("diagnostics", row) if reports else dict
            recorder.close_bin(self.position, self.bin, start, end, diagnostics)
        self.bin += 1

    def _end_task(self) -> None:
        assert self.envs is not None
        if self.suite.switch == "cut" or self.position + 1 == len(self.runs[0].tasks):
            self.envs.close()
            self.envs = None
        for row, recorder in enumerate(self.recorders):
            recorder.evaluate(self.position, "before", self._method("policy", row))
        if self.told_of_boundaries and hasattr(self.agent, "end_task"):
            self.agent.end_task()
        for row, recorder in enumerate(self.recorders):
            recorder.measure_drift(self.position, self._method("policy", row))
            recorder.evaluate(self.position, "after", self._method("policy", row))
        self.between_tasks = True
        self.position += 1
        self.bin = self.task_steps = self.clock = 0

    def _method(self, name: str, row: int) -> Callable[..., Any]:
        method = getattr(self.agent, name)
        return method if len(self.runs) == 1 else functools.partial(method, run=row)
