"""What identifies an entry, and one run of it."""

import copy
import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .catalogue import AgentCode
from .files import digest, slug
from .inputs import Inputs
from .protocol import Needs, Spec
from .randomness import derive
from .suite import Suite
from .values import Values


def entry_id(
    label: str,
    code: tuple[str, str],
    needs: str,
    settings: Mapping[str, Any],
    suite_hash: str,
    budget: str,
) -> str:
    """`code` is the agent's class name, and its version or hash."""
    return digest(label, code, needs, settings, budget, suite_hash)


def run_id(entry: str, sequence: int, seed: int) -> str:
    return digest(entry, sequence, seed)


@dataclass(frozen=True)
class Entry:
    """One agent with one set of settings, on one suite and budget."""

    label: str
    code: AgentCode
    needs: Needs
    settings: dict[str, Any]
    overrides: dict[str, Any]  # the settings that differ from the agent's presets
    suite: Suite
    budget: str
    public: Spec  # what every agent is told
    identifying: dict[str, Any]  # the settings, less those that were added later and are unused
    agent_code: str  # a reference agent's version, or a hash of the inputs
    roots: dict[str, Path] = field(default_factory=dict)  # from which the inputs' paths start
    inputs: Inputs = field(default_factory=Inputs)  # those that are known before a run
    values: Values = field(default_factory=Values)
    official: bool = True
    title: str = ""  # in messages, where its label would not tell it from others
    tuning: dict[str, int] = field(default_factory=dict)

    @functools.cached_property
    def id(self) -> str:
        agent = self.label, (self.code.class_name, self.agent_code), self.needs, self.identifying
        return entry_id(*agent, self.suite_hash, self.budget)

    @functools.cached_property
    def suite_hash(self) -> str:
        return self.suite.fingerprint(self.budget)

    def folder(self, out: Path) -> Path:
        return out / slug(self.suite.name) / slug(self.budget) / f"{slug(self.label)}-{self.id}"


@dataclass(frozen=True)
class Run:
    """One agent living through one sequence with one seed."""

    entry: Entry
    sequence: int
    seed: int

    def __str__(self) -> str:
        return f"{self.entry.title or self.entry.label}, sequence {self.sequence}, seed {self.seed}"

    @property
    def id(self) -> str:
        return run_id(self.entry.id, self.sequence, self.seed)

    @property
    def tasks(self) -> list[str]:
        """The task at each position."""
        return self.entry.suite.sequences_at(self.entry.budget)[self.sequence]

    @property
    def distinct_tasks(self) -> list[str]:
        return list(dict.fromkeys(self.tasks))

    def evaluated_tasks(self, position: int) -> list[str]:
        """Those that it is evaluated on once this position's task has ended."""
        which = self.entry.suite.rules(self.entry.budget).tasks
        first = position if which == "current" else 0
        return list(dict.fromkeys(self.tasks[first : None if which == "all" else position + 1]))

    def path(self, out: Path) -> Path:
        return self.entry.folder(out) / f"sequence-{self.sequence}-seed-{self.seed}.parquet"

    def stream(self, *purpose: object) -> int:
        """A seed for one purpose in this run. It never depends on the agent."""
        return derive(self.sequence, self.seed, *purpose)

    def run_seed(self, task: str) -> int:
        """For what stays fixed in a task throughout the run, such as a layout."""
        return self.stream("layout", task)

    def training_rows(self, position: int) -> list[tuple[str, int, int]]:
        """The task, the seed and the run seed of each of its environments."""
        task, first = self.tasks[position], self.stream("training", position)
        count = self.entry.public.num_envs
        seeds = [first, *(derive(first, row) for row in range(1, count))]
        return [(task, seed, self.run_seed(task)) for seed in seeds]

    def task_id(self, task: str) -> int | None:
        """What the agent is told of a task: its rank by first appearance, or nothing."""
        return self.distinct_tasks.index(task) if self.entry.needs == "task-id" else None

    def spec(self) -> Spec:
        """What the agent is told at birth: no more than its `needs` grants."""
        entry, budget = self.entry, self.entry.suite.budget(self.entry.budget)
        told: dict[str, Any] = {
            "seed": self.stream("agent"),
            "info": copy.deepcopy(entry.public.info),
        }
        for kind in "observation_space", "action_space":  # a space has a generator, for sample()
            told[kind] = copy.deepcopy(getattr(entry.public, kind))
            told[kind].seed(self.stream(kind))
        if entry.needs != "nothing":
            told[f"{budget.unit}_per_task"] = budget.length
        if entry.needs == "task-id":
            told |= {"num_tasks": len(self.distinct_tasks), "sequence_length": len(self.tasks)}
        return dataclasses.replace(entry.public, **told)
