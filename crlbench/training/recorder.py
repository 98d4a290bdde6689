"""The raw facts of one run: curves, evaluations, CF distances and diagnostics."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..core.protocol import Array
from ..core.randomness import isolated
from ..core.run import Run
from .distances import Outputs, cf_distances
from .environments import Episode
from .evaluation import finite, play, prediction_error, true_values

MAX_DIAGNOSTICS = 1000  # values a bin


def recorder_for(run: Run, agent: Any) -> "Recorder":
    predicting = run.entry.suite.goal == "prediction"
    return (PredictionRecorder if predicting else ControlRecorder)(run, agent)


class Recorder(ABC):
    """Whatever it asks of the agent, it asks with the global generators set aside."""

    def __init__(self, run: Run, agent: Any) -> None:
        self.run, self.agent, self.suite = run, agent, run.entry.suite
        self.tables: dict[str, list[dict[str, Any]]] = {
            name: [] for name in ("curves", "evaluations", "distances", "diagnostics")
        }
        self.scores: list[float] = []  # of the episodes that ended in the open bin
        self.sums = dict.fromkeys(self.suite.measures, 0.0)  # of their further measures
        self.recent: float | None = None

    def policy(self, task: str) -> Any:
        return self.agent.policy(self.run.task_id(task))

    def episode(self, position: int, episode: Episode) -> None:
        for name, value in episode.measures.items():
            self.sums[name] += finite(value)
        self.scores.append(score := finite(episode.score))
        self.recent = score if self.recent is None else 0.9 * self.recent + 0.1 * score

    def close_bin(self, position: int, index: int, start: int, end: int) -> None:
        where = {"position": position, "bin": index}
        self.tables["curves"].append(
            where
            | {"task": self.run.tasks[position], "start": start, "end": end}
            | {"episodes": len(self.scores), "score": np.mean(self.scores) if self.scores else None}
            | {name: x / len(self.scores) if self.scores else None for name, x in self.sums.items()}
        )
        self.scores, self.sums = [], dict.fromkeys(self.sums, 0.0)
        if hasattr(self.agent, "diagnostics"):
            with isolated():
                reported = _rows(self.agent.diagnostics())
            self.tables["diagnostics"] += [where | row for row in reported]

    @abstractmethod
    def evaluate(self, position: int, stage: str) -> None:
        """Evaluate "before" or "after" `end_task`."""


class ControlRecorder(Recorder):
    """Plays the current task before `end_task`, and the suite's `evaluation.tasks` after it."""

    # The old policy's visited states, its actions and its outputs there.
    footprint: tuple[Array, Array, Outputs] | None = None

    def evaluate(self, position: int, stage: str) -> None:
        rules = self.suite.rules(self.run.entry.budget)
        if not rules.episodes:
            return
        current, after = self.run.tasks[position], stage == "after"
        if after:
            self._measure_drift(position)
        for task in self.run.evaluated_tasks(position) if after else [current]:
            seed = self.run.stream("evaluation", task)
            with isolated(seed):
                played = play(
                    self.policy(task), self.suite, task, rules, seed, self.run.run_seed(task)
                )
                if after and task == current:
                    outputs = _outputs(self.policy(task), played.observations)
                    self.footprint = (played.observations, played.actions, outputs)
            where = {"position": position, "task": task, "stage": stage}
            self.tables["evaluations"] += [
                where | {"episode": row, "score": finite(score), "length": length} | measures
                for row, score, length, measures in played.episodes
            ]

    def _measure_drift(self, position: int) -> None:
        """CF distances, on the states of the previous position's task."""
        if self.footprint is None:
            return
        observations, actions, old = self.footprint
        with isolated(self.run.stream("distances")):
            policy = self.policy(self.run.tasks[position - 1])
            distances = cf_distances(old, _outputs(policy, observations), actions)
        self.tables["distances"] += [
            {"position": position, "kind": kind, "value": None if np.isnan(value) else value}
            for kind, value in distances.items()
        ]


class PredictionRecorder(Recorder):
    """Scores by the error against the true values, which it also measures after each episode."""

    def __init__(self, run: Run, agent: Any) -> None:
        super().__init__(run, agent)
        self.truths = {
            task: true_values(self.suite, task, run.run_seed(task))
            for task in self.run.distinct_tasks
        }

    def episode(self, position: int, episode: Episode) -> None:
        task = self.run.tasks[position]
        with isolated():
            error = prediction_error(self.policy(task), self.truths[task], self.suite.score)
        super().episode(position, episode._replace(score=error))

    def evaluate(self, position: int, stage: str) -> None:
        for task, truth in self.truths.items():
            with isolated(self.run.stream("evaluation", task)):
                policy = self.policy(task)
                score = prediction_error(policy, truth, self.suite.score)
                unweighted = prediction_error(policy, truth, self.suite.score, weighted=False)
            self.tables["evaluations"].append(
                {"position": position, "task": task, "stage": stage, "episode": 0}
                | {"score": score, "length": 0, "unweighted": unweighted}
            )


def _outputs(policy: Any, observations: Array) -> Outputs:
    """A policy with memory sees each kept state as the start of an episode."""
    if hasattr(policy, "reset"):
        policy.reset(np.ones(len(observations), bool))
    return Outputs.of(policy, observations)


def _rows(diagnostics: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Text, numbers and vectors of numbers, one value a row."""
    rows: list[dict[str, Any]] = []
    for name, value in diagnostics.items():
        if isinstance(value, str):
            rows.append({"name": str(name), "text": value})
        elif np.ndim(value) == 0:
            rows.append({"name": str(name), "value": None if value is None else float(value)})
        else:
            values = enumerate(np.ravel(value))
            rows += [{"name": str(name), "index": i, "value": float(x)} for i, x in values]
    if len(rows) > MAX_DIAGNOSTICS:
        raise ValueError(f"diagnostics() gave {len(rows)} values; the limit is {MAX_DIAGNOSTICS}.")
    return rows
