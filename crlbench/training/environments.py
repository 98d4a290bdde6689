"""Stepping a batch of environments, scoring their episodes, and carrying them into a checkpoint."""

import math
import sys
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from ..core.errors import UsageError
from ..core.protocol import Array, Step
from ..core.randomness import OwnGenerators, derive
from ..core.suite import LIFE_LOST, RAW_REWARD, SUCCESS_KEYS, Suite
from .batches import Info, Separate, Vectorised
from .boundary import Boundary, named, within
from .building import switch_env
from .drift import Drift


class Habits(NamedTuple):
    """What is known of an environment before a run."""

    draws: frozenset[str] | None = None  # the global generators that it uses, if that is known
    keys: frozenset[str] = frozenset()  # of its info, which it gives on some steps at least
    blanks: Mapping[str, Any] = {}  # the zeros that stand for them on the other steps


def habits_of(suite: Suite, tasks: Sequence[str]) -> Habits:
    """Of these tasks together."""
    each = [
        Habits(frozenset())
        if suite.tasks[task].built_in
        else suite.learned(task).get("habits", Habits())
        for task in dict.fromkeys(tasks)
    ]
    draws = [one.draws for one in each if one.draws is not None]
    return Habits(
        frozenset().union(*draws) if len(draws) == len(each) else None,
        frozenset().union(*(one.keys for one in each)),
        {key: blank for one in each for key, blank in one.blanks.items()},
    )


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
        valid = array.dtype.kind in "iu" and within(array, 0, int(space.n))
    else:
        if isinstance(space, spaces.Box) and space.dtype.kind == array.dtype.kind == "f":
            array = array.astype(space.dtype)
        elif np.dtype(space.dtype).kind in "biu" and array.dtype.kind in "biu":
            cast = array.astype(space.dtype)
            array = cast if np.array_equal(cast, array) else array
        valid = all(space.contains(one) and np.isfinite(one).all() for one in array)
    if not valid:
        raise InvalidActionError(f"Actions {array} ({array.dtype}) are not all in {space}.")
    return array


class Environments:
    """One environment for each row. An ended episode is followed by a reset in the same step.

    Many environments pickle without complaint and come back in another state. So unless the suite
    vouches for them, a pickle holds their actions, and loading it plays those again.

    Environments that draw from the global generators get a state of those to themselves.
    """

    def __init__(
        self,
        suite: Suite,
        tasks: Sequence[str],
        seeds: Sequence[int],
        run_seeds: Sequence[int] | None = None,
        task_length: float = math.inf,  # in steps of each row
        habits: Habits | None = None,
        drift: Drift | None = None,
    ) -> None:
        self.suite, self.origin = suite, (tasks, seeds, run_seeds, task_length, None, drift)
        self.until_cut = task_length if suite.switch == "cut" else math.inf
        self.habits = habits or habits_of(suite, tasks if suite.switch == "cut" else [*suite.tasks])
        draws = self.habits.draws
        if draws is None:
            draws = frozenset({"python", "numpy"} | ({"torch"} & sys.modules.keys()))
        self.generators = OwnGenerators(derive(seeds[0], "globals"), draws)
        kind: Callable[..., Any] = Vectorised if suite.vectorised else Separate
        built = drift.suite_at_start(suite) if drift else suite
        self.batch: Any = self.generators.call(
            kind, built, tasks, seeds, run_seeds or [0] * len(tasks)
        )
        self.boundary: Boundary = self.batch.boundary
        self.action_space = self.boundary.action_space
        self.observations = self.boundary.observations(self.batch.first)
        self.infos: Sequence[Info] = ()  # of the last step
        self.blanks = dict.fromkeys(self.habits.keys, False) | dict(self.habits.blanks)
        self.discount = suite.discount if suite.score == "discounted-return" else 1.0
        self.returns, self.lengths = [0.0] * len(tasks), [0] * len(tasks)
        self.succeeded = [False] * len(tasks)
        self.drift, self.drifted = drift, 0  # how far, in the drift's unit
        # For each task: its names, its drift, and the actions that were played in it.
        self.history = [(tasks, drift, bytearray())]
        self.checksum = 0  # of all that the history gave

    def behaviour(self) -> Array:
        """The actions of a prediction suite's own policy."""
        chosen = [self.generators.call(env.unwrapped.behaviour) for env in self.batch.envs]
        first = self.boundary.first_action
        return np.array(chosen) - first if first else np.array(chosen)

    def switch(self, tasks: Sequence[str], drift: Drift | None = None) -> None:
        """Change the tasks in place: episodes and observations go on."""
        for env, task in zip(self.batch.envs, tasks, strict=False):  # a vector holds one task
            self.generators.call(switch_env, env, self.suite, task)
        self.boundary.name = named(self.suite, tasks[0])
        self.history.append((tasks, drift, bytearray()))
        self.drift, self.drifted = drift, 0
        if drift:
            self.generators.call(drift.place, self.batch.envs, 0)

    def step(self, actions: Any) -> tuple[Step, list[Episode]]:
        """The transition, and each episode that it ended."""
        suite, boundary = self.suite, self.boundary
        actions = checked(actions, self.action_space, len(self.returns))
        given = actions.astype(int) + boundary.first_action if boundary.first_action else actions
        after, rewards, terminated, truncated, infos = self.generators.call(self.batch.step, given)
        step = Step(
            self.observations,
            actions,
            boundary.column(rewards, float, "its reward"),
            boundary.observations(after),
            boundary.column(terminated, bool, "terminated"),
            boundary.column(truncated, bool, "truncated"),
            {key: self._shown(key, infos) for key in suite.info} if suite.info else {},
        )
        self.observations, self.infos = step.next_observations.copy(), infos
        ended, score = [], suite.score
        for row, reward in enumerate(step.rewards.tolist()):
            info = infos[row]
            if RAW_REWARD in info:
                reward = boundary.number(info[RAW_REWARD], "its raw reward")
            if not math.isfinite(reward):
                raise boundary.fault(f"gave the reward {reward}. Make every reward finite.")
            self.returns[row] += self.discount ** self.lengths[row] * reward
            self.lengths[row] += 1
            over = terminated[row] or truncated[row]
            if score == "success":
                self._note_success(row, info, over)
            if over or score == "reward-per-step":
                ended.append(self.episode(row, info))
                self.returns[row], self.lengths[row], self.succeeded[row] = 0.0, 0, False
            if over:
                self.restart(row)
            if info.get(LIFE_LOST):
                step.terminated[row] = True
        if self.drift:
            moved = len(ended) if self.drift.by_episodes else 1
            self.generators.call(self.drift.move, self.batch.envs, self.drifted, moved)
            self.drifted += moved
        self.until_cut -= 1
        if not self.until_cut:  # the task ends, and its last episode is not scored
            step.truncated |= ~step.terminated
        if not suite.pickles:
            self.history[-1][2].extend(actions.astype(self.action_space.dtype).tobytes())
            outcome = self.observations.tobytes() + step.rewards.tobytes()
            self.checksum = zlib.crc32(outcome, self.checksum)
        return step, ended

    def restart(self, row: int) -> None:
        first = self.generators.call(self.batch.restart, row)
        self.observations[row] = self.boundary.observations([first])[0]

    def _shown(self, key: str, infos: Sequence[Info]) -> Array:
        return np.array([info[key] if key in info else self._blank(key) for info in infos])

    def _blank(self, key: str) -> Any:
        if key not in self.blanks:
            raise unreported(self.boundary, key)
        return self.blanks[key]

    def _note_success(self, row: int, info: Info, over: bool) -> None:
        for key in SUCCESS_KEYS:
            if key in info:
                self.succeeded[row] |= bool(info[key])
                return
        if over and self.blanks.keys().isdisjoint(SUCCESS_KEYS):
            raise unreported(self.boundary, "success")

    def episode(self, row: int, info: Info | None = None) -> Episode:
        """The row's episode as it stands. `info` is from its last step, if it has ended."""
        score = self.returns[row]
        measures = {
            name: float(
                info is not None and bool(info[name] if name in info else self._blank(name))
            )
            for name in self.suite.achievements
        }
        if self.suite.score == "success":
            score, measures = float(self.succeeded[row]), {"return": score} | measures
        return Episode(row, score, self.lengths[row], measures)

    def close(self) -> None:
        for env in self.batch.envs:
            self.generators.call(env.close)

    def __getstate__(self) -> dict[str, Any]:
        kept = vars(self) if self.suite.pickles else ("suite", "origin", "history", "checksum")
        return {name: getattr(self, name) for name in kept}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["suite"].pickles:
            vars(self).update(state)
            return
        Environments.__init__(self, state["suite"], *state["origin"])
        shape = (-1, len(self.returns), *(self.action_space.shape or ()))
        for position, (tasks, drift, played) in enumerate(state["history"]):
            if position:
                self.switch(tasks, drift)
            for actions in np.frombuffer(played, self.action_space.dtype).reshape(shape):
                if self.suite.goal == "prediction":
                    self.behaviour()  # for its draws from the environment's generator
                self.step(actions)
        if self.checksum != state["checksum"]:
            raise ValueError("the same seed and actions gave the environment another history")


def unreported(boundary: Boundary, key: str) -> UsageError:
    either = " or 'is_success'" if key == "success" else ""
    return boundary.fault(
        f"has no {key!r}{either} in its step info, which the suite reads. "
        "Give it there, at least at an episode's last step, or correct the suite."
    )
