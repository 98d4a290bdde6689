"""`distances`: how far apart a suite's tasks are, in optimal values and in optimal policies.

d_q    mean (Q*_a(s, ·) − Q*_b(s, ·))²
d_pi   mean total variation between the two greedy policies; tied actions share evenly
d_kl   mean of the two KL divergences between softmax(Q*_a) and softmax(Q*_b)
d_v    mean (v_a(s) − v_b(s))² under the suite's own policy, in prediction suites
"""

import itertools
import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .core.errors import UsageError
from .core.protocol import Array
from .core.randomness import isolated
from .core.run import Run
from .core.suite import Evaluation, Suite
from .core.suite_files import load_suite
from .jobs.execution import one_thread
from .jobs.planning import action_kind, make_entry
from .mdp import MDP, greedy
from .reports import printable
from .reports.brief import brief
from .reports.tables import MISSING, Cell, Column, Table
from .training.building import describe, make_env, make_vector_env
from .training.distances import Outputs, cf_distances
from .training.evaluation import play, true_values
from .training.loop import Life

SEED = 3001
RULES = Evaluation(episodes=20, max_steps=300)
MAX_TASKS = 100
Pairs = dict[tuple[str, str], dict[str, float]]


@dataclass(frozen=True, repr=False)
class TaskDistances:
    suite: str
    exact: bool
    pairs: Pairs

    def render(self, format: str = "table") -> str:
        """As "table", "markdown" or "json"."""
        if format == "json":
            rows = [{"a": a, "b": b, "exact": self.exact} | d for (a, b), d in self.pairs.items()]
            return json.dumps(rows, indent=2) + "\n"
        kinds = list(dict.fromkeys(kind for found in self.pairs.values() for kind in found))
        table = Table(
            printable(f"Distances between the tasks of {self.suite}"),
            [Column("Task", False), Column("Task", False), *map(Column, kinds)],
            [
                [Cell(printable(task)) for task in pair]
                + [Cell(f"{found[kind]:.3g}" if kind in found else MISSING) for kind in kinds]
                for pair, found in self.pairs.items()
            ],
        )
        method = "Estimated from one Reset specialist a task, over the states that either visits."
        if self.exact:
            method = "Exact, over the states that both tasks can reach."
        return brief(format, table, method)

    def __repr__(self) -> str:
        return self.render()


def task_distances(suite: str | Path | Suite, *, budget: str = "quick") -> TaskDistances:
    """Exact where the environments have an `mdp`; else from specialists trained at `budget`."""
    suite = load_suite(suite)
    sequences = suite.sequences_at(budget)
    tasks = list(dict.fromkeys(task for sequence in sequences for task in sequence))
    if not 2 <= len(tasks) <= MAX_TASKS:
        raise UsageError(f"Distances need 2 to {MAX_TASKS} tasks; {suite.name} has {len(tasks)}.")
    discrete, envs = action_kind(describe(suite)) == "discrete", {}
    for task in tasks:
        with isolated(0):
            env = make_vector_env(suite, task, 1) if suite.vectorised else make_env(suite, task)
            envs[task] = env.unwrapped
            env.close()
    mdps = [getattr(env, "mdp", None) for env in envs.values()]
    shapes = {mdp.transitions.shape if isinstance(mdp, MDP) else None for mdp in mdps}
    exact = len(shapes) == 1 and None not in shapes
    if not (exact or discrete):
        raise UsageError(f"{suite.name} has no discrete actions, so it has no action values.")
    pairs = _exact(envs) if exact else _estimated(suite, budget, tasks)
    if suite.goal == "prediction":
        truths = {task: true_values(suite, task) for task in tasks}
        for (a, b), found in pairs.items():
            if np.array_equal(truths[a].observations, truths[b].observations):
                found["d_v"] = float(np.mean((truths[a].values - truths[b].values) ** 2))
    return TaskDistances(suite.name, exact, pairs)


def value_distances(a: Array, b: Array) -> dict[str, float]:
    """Between two tables of action values, [state, action], with all states weighted alike."""
    first, second, actions = Outputs.of_values(a), Outputs.of_values(b), np.zeros(len(a), int)
    ways = cf_distances(first, second, actions), cf_distances(second, first, actions)
    return {
        "d_q": float(np.mean((a - b) ** 2)),
        "d_pi": float(np.abs(greedy(a) - greedy(b)).sum(-1).mean() / 2),
        "d_kl": (ways[0]["cf_kl"] + ways[1]["cf_kl"]) / 2,
    }


def _exact(envs: dict[str, Any]) -> Pairs:
    values = {task: env.mdp.optimal_action_values() for task, env in envs.items()}
    live = {task: env.mdp.reachable() & ~env.mdp.terminal for task, env in envs.items()}
    pairs: Pairs = {}
    for a, b in itertools.combinations(envs, 2):
        shared = live[a] & live[b]
        pairs[a, b] = value_distances(values[a][shared], values[b][shared]) if shared.any() else {}
    return pairs


def _estimated(suite: Suite, budget: str, tasks: list[str]) -> Pairs:
    # Each task alone, as a control problem even where the suite only predicts.
    alone = suite.with_sequences(budget, [[task] for task in tasks])
    alone = alone.model_copy(update={"kind": "lifetime", "score": "return"})
    entry = make_entry("reset", alone, budget, device="cpu")
    rules = (
        suite.rules(budget) if suite.goal == "control" and suite.rules(budget).episodes else RULES
    )
    specialists, states = {}, {}
    for sequence, task in enumerate(tasks):
        print(f"Training a specialist for {printable(task)}.", file=sys.stderr)
        run, cls = Run(entry, sequence, SEED), entry.code.load()
        with one_thread(), isolated(run.stream("globals")):
            life = Life(run, cls)
            while not life.finished:
                life.advance(60)
            specialists[task] = life.agent.policy(None)
            played = play(specialists[task], alone, task, rules, SEED, run.run_seed(task))
            states[task] = played.observations
    pairs: Pairs = {}
    for a, b in itertools.combinations(tasks, 2):
        # Each specialist's states count for half, however long its episodes are.
        halves = [
            value_distances(*(specialists[task].action_values(seen) for task in (a, b)))
            for seen in (states[a], states[b])
        ]
        pairs[a, b] = {kind: (halves[0][kind] + halves[1][kind]) / 2 for kind in halves[0]}
    return pairs
