"""Scoring a policy, on environments and random streams of its own."""

import contextlib
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..core.protocol import Array, Truth
from ..core.randomness import derive, isolated
from ..core.suite import Evaluation, Suite
from .boundary import Boundary, named
from .building import make_env
from .environments import Environments, Episode

MAX_VISITED_BYTES = 32_000_000


@dataclass(frozen=True)
class Rollout:
    episodes: list[Episode]
    observations: Array  # the states visited; an even sample of them if they are many
    actions: Array


def play(
    policy: Any, suite: Suite, task: str, rules: Evaluation, seed: int, run_seed: int = 0
) -> Rollout:
    """Play all the episodes side by side. One that reaches the step limit counts as it stands."""
    rows = range(rules.episodes)
    seeds = [derive(seed, row) for row in rows]
    envs = Environments(suite, [task] * len(rows), seeds, [run_seed] * len(rows))
    rng = np.random.default_rng(derive(seed, "policy"))
    episodes: dict[int, Episode] = {}
    playing = np.ones(len(rows), bool)
    visited = _EvenSample(max(MAX_VISITED_BYTES // envs.observations[0].nbytes, 100))
    starting = playing.copy()
    for _ in range(rules.max_steps or suite.step_limit(task)):
        if hasattr(policy, "reset") and starting.any():
            policy.reset(starting)
        step, ended = envs.step(policy(envs.observations.copy(), rng))
        visited.add(step.observations[playing], step.actions[playing])
        starting = step.terminated | step.truncated
        for episode in ended:
            episodes.setdefault(episode.row, episode)
            playing[episode.row] = False
        if not playing.any():
            break
    envs.close()
    return Rollout([episodes.get(row) or envs.episode(row) for row in rows], *visited.arrays())


class _EvenSample:
    """Every `stride`-th state, with the stride growing to keep at most `limit` of them."""

    def __init__(self, limit: int) -> None:
        self.limit, self.stride, self.seen, self.held = limit, 1, 0, 0
        self.parts: list[tuple[Array, Array]] = []

    def add(self, observations: Array, actions: Array) -> None:
        rows = slice(-self.seen % self.stride, None, self.stride)
        self.parts.append((observations[rows].copy(), actions[rows].copy()))
        self.seen += len(actions)
        self.held += len(actions[rows])
        if self.held > self.limit:
            observations, actions = (array[::2].copy() for array in self.arrays())
            self.parts, self.held = [(observations, actions)], len(actions)
            self.stride *= 2

    def arrays(self) -> tuple[Array, Array]:
        observations, actions = zip(*self.parts, strict=True)
        return np.concatenate(observations), np.concatenate(actions)


def true_values(suite: Suite, task: str, run_seed: int = 0) -> Truth:
    with (
        isolated(derive("truth", task)),
        contextlib.closing(make_env(suite, task, run_seed)) as env,
    ):
        truth: Truth = env.unwrapped.truth()  # type: ignore[attr-defined]
        first = Boundary(env, named(suite, task)).first_observation
    return replace(truth, observations=truth.observations - first) if first else truth


def prediction_error(policy: Any, truth: Truth, measure: str, weighted: bool = True) -> float:
    """Σ_s d(s)·(V(s) − v(s))², or its root for "rmsve"."""
    values = np.asarray(policy.values(truth.observations.copy()), float)
    if values.shape != truth.values.shape:
        raise ValueError(f"values() must have shape {truth.values.shape}, not {values.shape}.")
    squares = (values - truth.values) ** 2
    mean = finite(float(squares @ truth.weights if weighted else squares.mean()))
    return math.sqrt(mean) if measure == "rmsve" else mean


def finite(score: float) -> float:
    if not math.isfinite(score):
        raise FloatingPointError(f"A score came out as {score}.")
    return score
