"""The raw facts of one run: curves, evaluations, CF distances and diagnostics."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .distances import Outputs, cf_distances
from .evaluation import finite, play, prediction_error, true_values
from .protocol import Array, Truth
from .randomness import isolated
from .run import Run
from .stepping import Episode

PolicyFor = Callable[[int | None], Any]
MAX_DIAGNOSTICS = 1000  # values a bin


class Recorder:
    """Whatever it asks of the agent, it asks with the global generators set aside."""

    def __init__(self, run: Run) -> None:
        self.run, self.suite = run, run.entry.suite
        self.tables: dict[str, list[dict[str, Any]]] = {
            name: [] for name in ("curves", "evaluations", "distances", "diagnostics")
        }
        self.scores: list[float] = []  # of the episodes that ended in the open bin
        self.sums = dict.fromkeys(self.suite.measures, 0.0)  # of their further measures
        self.recent: float | None = None
        self.truths: dict[str, Truth] = {}
        if self.suite.goal == "prediction":
            self.truths = {task: true_values(self.suite, task) for task in run.distinct_tasks}
        # The old policy's visited states, its actions and its outputs there.
        self.footprint: tuple[Array, Array, Outputs] | None = None

    def episode(self, position: int, episode: Episode, policy_for: PolicyFor) -> None:
        """Record a training episode: its score or, in prediction, the error after it."""
        score = episode.score
        for name, value in episode.measures.items():
            self.sums[name] += finite(value)
        if self.truths:
            task = self.run.tasks[position]
            with isolated():
                policy = policy_for(self.run.task_id(task))
                score = prediction_error(policy, self.truths[task], self.suite.score)
        self.scores.append(finite(score))
        self.recent = score if self.recent is None else 0.9 * self.recent + 0.1 * score

    def close_bin(
        self, position: int, index: int, start: int, end: int, diagnostics: Callable[[], Any]
    ) -> None:
        where = {"position": position, "bin": index}
        self.tables["curves"].append(
            where
            | {"task": self.run.tasks[position], "start": start, "end": end}
            | {"episodes": len(self.scores), "score": np.mean(self.scores) if self.scores else None}
            | {name: x / len(self.scores) if self.scores else None for name, x in self.sums.items()}
        )
        self.scores, self.sums = [], dict.fromkeys(self.sums, 0.0)
        with isolated():
            self.tables["diagnostics"] += [where | row for row in _rows(diagnostics())]

    def evaluate(self, position: int, stage: str, policy_for: PolicyFor) -> None:
        """Evaluate "before" or "after" `end_task`."""
        current = self.run.tasks[position]
        for task in self.run.distinct_tasks:
            where = {"position": position, "task": task, "stage": stage}
            if self.truths:
                self._measure_error(where, policy_for)
            elif stage == "after" or task == current:
                self._play(where, policy_for, keep=stage == "after" and task == current)

    def measure_drift(self, position: int, policy_for: PolicyFor) -> None:
        """CF distances, on the states of the previous position's task."""
        if self.footprint is None:
            return
        observations, actions, old = self.footprint
        with isolated(self.run.stream("distances")):
            policy = policy_for(self.run.task_id(self.run.tasks[position - 1]))
            distances = cf_distances(old, _outputs(policy, observations), actions)
        self.tables["distances"] += [
            {"position": position, "kind": kind, "value": value}
            for kind, value in distances.items()
        ]

    def _measure_error(self, where: dict[str, Any], policy_for: PolicyFor) -> None:
        truth, measure = self.truths[where["task"]], self.suite.score
        with isolated(self.run.stream("evaluation", where["task"])):
            policy = policy_for(self.run.task_id(where["task"]))
            score = prediction_error(policy, truth, measure)
            unweighted = prediction_error(policy, truth, measure, weighted=False)
        row = {"episode": 0, "score": score, "length": 0, "unweighted": unweighted}
        self.tables["evaluations"].append(where | row)

    def _play(self, where: dict[str, Any], policy_for: PolicyFor, keep: bool) -> None:
        rules, task = self.suite.rules(self.run.entry.budget), where["task"]
        if not rules.episodes:
            return
        seed = self.run.stream("evaluation", task)
        with isolated(seed):
            policy = policy_for(self.run.task_id(task))
            rollout = play(policy, self.suite, task, rules, seed, self.run.run_seed(task))
            if keep:
                states, fresh = rollout.observations, policy_for(self.run.task_id(task))
                self.footprint = (states, rollout.actions, _outputs(fresh, states))
        self.tables["evaluations"] += [
            where | {"episode": row, "score": finite(score), "length": length} | measures
            for row, score, length, measures in rollout.episodes
        ]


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
