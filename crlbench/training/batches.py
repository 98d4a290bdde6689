"""Several plain environments, or one vector environment, behind the same few methods."""

import re
import traceback
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
from gymnasium import Wrapper, spaces
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import batch_space, iterate

from ..core.attributes import members
from ..core.protocol import Array
from ..core.randomness import derive
from ..core.suite import Suite
from .boundary import ARRAYS, Boundary, named
from .building import make_env, make_vector_env

Info = Mapping[str, Any]
# For each row: the true next observation, the reward, terminated, truncated, and the info.
Outcomes = tuple[Any, Any, Any, Any, Sequence[Info]]

OLD_RESET = (
    "has the old Gym's reset. Write reset(self, *, seed=None, options=None), call "
    "super().reset(seed=seed) in it, and return (observation, info)."
)
OLD_STEP = (
    "has the old Gym's step. Return (observation, reward, terminated, truncated, info), "
    "with info a dict."
)


class Separate:
    """A Gymnasium environment for each row."""

    def __init__(
        self, suite: Suite, tasks: Sequence[str], seeds: Sequence[int], run_seeds: Sequence[int]
    ) -> None:
        self.envs = [make_env(suite, *pair) for pair in zip(tasks, run_seeds, strict=True)]
        self.boundary = Boundary(self.envs[0], named(suite, tasks[0]))
        self.discrete = isinstance(self.boundary.action_space, spaces.Discrete)
        self.first = [
            _start(env, seed, self.boundary) for env, seed in zip(self.envs, seeds, strict=True)
        ]

    def step(self, actions: Array) -> Outcomes:
        plain = actions.tolist() if self.discrete else actions.copy()
        try:
            if len(plain) == 1:  # as in most suites, where the zips below would be a waste
                after, reward, terminated, truncated, info = self.envs[0].step(plain[0])
                return [after], [reward], [terminated], [truncated], [info]
            outcomes = [env.step(action) for env, action in zip(self.envs, plain, strict=True)]
            after, rewards, terminated, truncated, infos = zip(*outcomes, strict=True)
        except ValueError as error:
            _explain_step(error, self.boundary)
        return after, rewards, terminated, truncated, infos

    def restart(self, row: int) -> Any:
        return self.envs[row].reset()[0]


class Vectorised:
    """One Gymnasium vector environment for all the rows, which resets them in the same step."""

    def __init__(
        self, suite: Suite, tasks: Sequence[str], seeds: Sequence[int], run_seeds: Sequence[int]
    ) -> None:
        self.envs = [env := make_vector_env(suite, tasks[0], len(tasks), run_seeds[0])]
        self.boundary = Boundary(env, named(suite, tasks[0]))
        self.rows, self.keys = len(tasks), suite.info_keys
        nested = self.boundary.nested
        self.batched = batch_space(self.boundary.native, self.rows) if nested else None
        self.first = self.latest = self._split(_start(env, seeds[0], self.boundary))

    def _split(self, observations: Any) -> Any:
        if self.batched is None:
            return observations
        return list(iterate(self.batched, observations))

    def step(self, actions: Array) -> Outcomes:
        try:
            observations, rewards, terminated, truncated, info = self.envs[0].step(actions.copy())
        except ValueError as error:
            _explain_step(error, self.boundary)
        after = self.latest = self._split(observations)
        keys = [key for key in self.keys if key in info]
        infos = [_row(info, row, keys) for row in range(self.rows)] if keys else [{}] * self.rows
        if ended := np.flatnonzero(np.logical_or(terminated, truncated)).tolist():
            if "final_obs" not in info:
                raise self.boundary.fault(
                    'ended an episode without info["final_obs"]. Give each ended row\'s last '
                    "observation there, as Gymnasium's autoreset mode SAME_STEP does."
                )
            after, final = list(after), info.get("final_info", info)
            for row in ended:
                after[row] = info["final_obs"][row]
                infos[row] = _row(final, row, self.keys) if isinstance(final, dict) else final[row]
        return after, rewards, terminated, truncated, infos

    def restart(self, row: int) -> Any:
        return self.latest[row]


def _row(info: Info, row: int, keys: Collection[str]) -> Info:
    """One row's own info. Beside each key, Gymnasium has a mask `_key` of the rows that gave it."""
    found = {}
    for key in keys:
        if key in info and (f"_{key}" not in info or info[f"_{key}"][row]):
            values = info[key]
            if isinstance(values, dict):
                found[key] = _row(values, row, values.keys() - {f"_{name}" for name in values})
            else:
                found[key] = values[row] if np.ndim(values) else values
    return found


def _start(env: Any, seed: int, boundary: Boundary) -> Any:
    """The first observation."""
    for row, one in enumerate(members(env) or [env]):  # some environments sample their own spaces
        for kind in "observation_space", "action_space":
            if isinstance(space := getattr(one.unwrapped, kind, None), ARRAYS):
                space.seed(derive(seed, row, kind))
    try:
        result = env.reset(seed=seed)
    except (TypeError, ValueError) as error:
        # Behind a wrapper, the old API shows only in the error that it causes there.
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        in_wrapper = isinstance(frame.f_locals.get("self"), Wrapper | VectorEnv)
        no_keyword = re.search("unexpected keyword argument '(seed|options)'", str(error))
        if no_keyword or (in_wrapper and "unpack" in str(error)):
            raise boundary.fault(OLD_RESET) from error
        raise
    if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], dict)):
        raise boundary.fault(OLD_RESET)
    return result[0]


def _explain_step(error: ValueError, boundary: Boundary) -> NoReturn:
    if "expected 5, got 4" in str(error):
        raise boundary.fault(OLD_STEP) from error
    raise error
