"""Stepping a batch of environments, scoring their episodes, and carrying them into a checkpoint."""

import math
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from ..core.errors import UsageError
from ..core.protocol import Array, Step
from ..core.suite import Suite
from .building import make_env, make_vector_env

# Keys of an environment's step info.
RAW_REWARD = "crlbench/raw_reward"  # is scored, where the agent's reward is clipped
LIFE_LOST = "crlbench/life_lost"  # the agent sees a termination, but the scored episode goes on

Info = Mapping[str, Any]
# For each row: the true next observation, the reward, terminated, truncated, and the info.
Outcomes = tuple[Any, Any, Any, Any, Sequence[Info]]


class InvalidActionError(ValueError):
    pass


class Episode(NamedTuple):
    row: int
    score: float
    length: int
    measures: dict[str, float]  # the suite's further columns


def checked(actions: Any, space: spaces.Space[Any], rows: int) -> Array:
    """A private copy of `actions`, if it holds one valid action for each row."""
    array = np.asarray(actions).copy()
    if array.shape != (shape := (rows, *(space.shape or ()))):
        raise InvalidActionError(f"Actions must have shape {shape}, not {array.shape}: {actions!r}")
    if isinstance(space, spaces.Discrete):
        count = int(space.n)
        valid = array.dtype.kind in "iu" and all(0 <= action < count for action in array.tolist())
    else:
        if isinstance(space, spaces.Box) and space.dtype.kind == array.dtype.kind == "f":
            array = array.astype(space.dtype)
        valid = all(space.contains(one) and np.isfinite(one).all() for one in array)
    if not valid:
        raise InvalidActionError(f"Actions {array} ({array.dtype}) are not all in {space}.")
    return array


class _Separate:
    """A Gymnasium environment for each row."""

    def __init__(
        self, suite: Suite, tasks: Sequence[str], seeds: Sequence[int], run_seeds: Sequence[int]
    ) -> None:
        self.envs = [make_env(suite, *pair) for pair in zip(tasks, run_seeds, strict=True)]
        self.action_space, self.seen = self.envs[0].action_space, self.envs[0].observation_space
        self.discrete = isinstance(self.action_space, spaces.Discrete)
        self.first = [env.reset(seed=seed)[0] for env, seed in zip(self.envs, seeds, strict=True)]

    def step(self, actions: Array) -> Outcomes:
        plain = actions.tolist() if self.discrete else actions.copy()
        outcomes = [env.step(action) for env, action in zip(self.envs, plain, strict=True)]
        return tuple(zip(*outcomes, strict=True))

    def restart(self, row: int) -> Array:
        return self.envs[row].reset()[0]


class _Vectorised:
    """One Gymnasium vector environment for all the rows, which resets them in the same step."""

    def __init__(
        self, suite: Suite, tasks: Sequence[str], seeds: Sequence[int], run_seeds: Sequence[int]
    ) -> None:
        self.envs = [env := make_vector_env(suite, tasks[0], len(tasks), run_seeds[0])]
        self.action_space, self.seen = env.single_action_space, env.single_observation_space
        self.first = self.latest = env.reset(seed=seeds[0])[0]

    def step(self, actions: Array) -> Outcomes:
        self.latest, rewards, terminated, truncated, info = self.envs[0].step(actions.copy())
        ended = np.flatnonzero(terminated | truncated).tolist()
        after = self.latest.copy() if ended else self.latest
        infos = [self._row(info, row) for row in range(len(actions))]
        for row in ended:
            after[row], infos[row] = info["final_obs"][row], self._row(info["final_info"], row)
        return after, rewards.tolist(), terminated.tolist(), truncated.tolist(), infos

    @staticmethod
    def _row(info: Info, row: int) -> Info:
        return {key: values[row] for key, values in info.items() if key != "final_info"}

    def restart(self, row: int) -> Array:
        return self.latest[row]


class Environments:
    """One environment for each row. An ended episode is followed by a reset in the same step.

    Many environments pickle without complaint and come back in another state. So unless the suite
    vouches for them, a pickle holds their actions, and loading it plays those again.
    """

    def __init__(
        self,
        suite: Suite,
        tasks: Sequence[str],
        seeds: Sequence[int],
        run_seeds: Sequence[int] | None = None,
        task_length: float = math.inf,  # in steps of each row
    ) -> None:
        self.suite, self.origin = suite, (tasks, seeds, run_seeds, task_length)
        self.until_cut = task_length if suite.switch == "cut" else math.inf
        kind = _Vectorised if suite.vectorised else _Separate
        self.batch: Any = kind(suite, tasks, seeds, run_seeds or [0] * len(tasks))
        self.action_space, self.dtype = self.batch.action_space, self.batch.seen.dtype
        self.observations = np.array(self.batch.first, self.dtype)
        self.discount = suite.discount if suite.score == "discounted-return" else 1.0
        self.returns, self.lengths = [0.0] * len(tasks), [0] * len(tasks)
        self.succeeded = [False] * len(tasks)
        self.history: list[tuple[Sequence[str], bytearray]] = [(tasks, bytearray())]
        self.checksum = 0  # of all that the history gave

    def behaviour(self) -> Array:
        """The actions of a prediction suite's own policy."""
        return np.array([env.unwrapped.behaviour() for env in self.batch.envs])

    def switch(self, tasks: Sequence[str]) -> None:
        """Change the tasks in place: episodes and observations go on."""
        for env, task in zip(self.batch.envs, tasks, strict=False):  # a vector holds one task
            env.unwrapped.switch(**self.suite.tasks[task].kwargs)
        self.history.append((tasks, bytearray()))

    def step(self, actions: Any) -> tuple[Step, list[Episode]]:
        """The transition, and each episode that it ended."""
        suite, actions = self.suite, checked(actions, self.action_space, len(self.returns))
        after, rewards, terminated, truncated, infos = self.batch.step(actions)
        step = Step(
            self.observations,
            actions,
            np.array(rewards, float),
            np.array(after, self.dtype),
            np.array(terminated, bool),
            np.array(truncated, bool),
            {key: np.array([info[key] for info in infos]) for key in suite.info},
        )
        self.observations = step.next_observations.copy()
        ended = []
        for row, info in enumerate(infos):
            reward = float(info.get(RAW_REWARD, rewards[row]))
            self.returns[row] += self.discount ** self.lengths[row] * reward
            self.lengths[row] += 1
            if suite.score == "success":
                self.succeeded[row] |= bool(_reported(info, "success"))
            over = terminated[row] or truncated[row]
            if over or suite.score == "reward-per-step":
                ended.append(self.episode(row, info))
                self.returns[row], self.lengths[row], self.succeeded[row] = 0.0, 0, False
            if over:
                self.observations[row] = self.batch.restart(row)
            if info.get(LIFE_LOST):
                step.terminated[row] = True
        self.until_cut -= 1
        if not self.until_cut:  # the task ends, and its last episode is not scored
            step.truncated |= ~step.terminated
        if not suite.pickles:
            self.history[-1][1].extend(actions.astype(self.action_space.dtype).tobytes())
            outcome = self.observations.tobytes() + step.rewards.tobytes()
            self.checksum = zlib.crc32(outcome, self.checksum)
        return step, ended

    def episode(self, row: int, info: Info | None = None) -> Episode:
        """The row's episode as it stands. `info` is from its last step, if it has ended."""
        score = self.returns[row]
        measures = {
            name: float(info is not None and bool(_reported(info, name)))
            for name in self.suite.achievements
        }
        if self.suite.score == "success":
            score, measures = float(self.succeeded[row]), {"return": score} | measures
        return Episode(row, score, self.lengths[row], measures)

    def close(self) -> None:
        for env in self.batch.envs:
            env.close()

    def __getstate__(self) -> dict[str, Any]:
        kept = vars(self) if self.suite.pickles else ("suite", "origin", "history", "checksum")
        return {name: getattr(self, name) for name in kept}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["suite"].pickles:
            vars(self).update(state)
            return
        Environments.__init__(self, state["suite"], *state["origin"])
        shape = (-1, len(self.returns), *(self.action_space.shape or ()))
        for position, (tasks, played) in enumerate(state["history"]):
            if position:
                self.switch(tasks)
            for actions in np.frombuffer(played, self.action_space.dtype).reshape(shape):
                if self.suite.goal == "prediction":
                    self.behaviour()  # for its draws from the environment's generator
                self.step(actions)
        if self.checksum != state["checksum"]:
            raise ValueError("the same seed and actions gave the environment another history")


def _reported(info: Info, key: str) -> Any:
    if key not in info:
        raise UsageError(f"The suite scores {key!r}, which is not in its environment's step info.")
    return info[key]
