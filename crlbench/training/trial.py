"""A short play of each task before training, to refuse a faulty environment and learn its habits.

The built-in environments are spared it, since the project's tests check them.
"""

import contextlib
import copy
import pickle
import random
import re
import sys
import zlib
from collections.abc import Mapping
from typing import Any

import cloudpickle
import numpy as np

from ..core.attributes import layers, members, overwritten
from ..core.errors import UsageError
from ..core.randomness import OwnGenerators, isolated
from ..core.suite import RAW_REWARD, STEP_LIMIT, SUCCESS_KEYS, Suite
from .boundary import BadEnvironmentError, named
from .environments import Environments, Habits, unreported
from .mentions import mentions

STEPS = 64
MOST_STEPS = 10_000  # where it has to see the end of an episode
GENERATORS = np.random.Generator, np.random.RandomState, random.Random
NORMALISER = re.compile(r"normali[sz]|standardi[sz]|_rms\b", re.IGNORECASE)
OF_REWARDS = re.compile(r"reward|ret(urn)?_rms", re.IGNORECASE)
USE_THE_SEED = "Call super().reset(seed=seed) in reset, and draw from self.np_random."


def try_tasks(suite: Suite) -> None:
    """Each task is tried once, however many entries are planned on the suite."""
    for name, task in suite.tasks.items():
        if not task.built_in and "habits" not in suite.learned(name):
            with isolated(), contextlib.redirect_stdout(sys.stderr):
                suite.learned(name)["habits"] = _habits(suite, name)


def _habits(suite: Suite, task: str) -> Habits:
    first = _Play(suite, task, seed=1)
    with contextlib.closing(first.envs):
        trace, moved = first.generators.call(first.begin)
        first.generators.call(first.see_enough)
        first.require_keys()
        first.refuse_normalisers()
        first.require_known_limit()
        first.generators.call(first.require_switch)

    def again(seed: int) -> tuple[list[int], dict[str, bytes]]:
        play = _Play(suite, task, seed)
        with contextlib.closing(play.envs):
            return play.generators.call(play.begin)

    if not getattr(first.env.unwrapped.spec, "nondeterministic", False):
        if again(1)[0] != trace:
            raise first.fault(
                f"ignores its seed: the same seed and actions played two ways. {USE_THE_SEED} "
                "If it cannot repeat, register it with nondeterministic=True."
            )
        # A generator with a fixed seed would make all runs, and all evaluation episodes, alike.
        if moved and again(2) == (trace, moved):
            raise first.fault(
                f"ignores its seed: another seed drew the same numbers. {USE_THE_SEED}"
            )
    draws = first.generators.used() | first.draws
    return Habits(draws, frozenset(first.known & set(suite.info_keys)), first.blanks)


class _Play:
    """Random actions in one task, through the code that a run uses."""

    def __init__(self, suite: Suite, task: str, seed: int) -> None:
        self.suite, self.task = suite, task
        rows = 2 if suite.vectorised and suite.parallel else 1
        # Until the trial is over, any generator may be used and any key may be missing.
        lenient = Habits(keys=frozenset(suite.info_keys))
        try:
            self.envs = Environments(
                suite, [task] * rows, [seed] * rows, [seed] * rows, habits=lenient
            )
        except UsageError:
            raise
        except Exception as error:
            raise BadEnvironmentError(
                f"{named(suite, task)} fails in reset: {type(error).__name__}: {error}"
            ) from error
        self.env, self.fault = self.envs.batch.envs[0], self.envs.boundary.fault
        if lost := overwritten(self.env, suite.tasks[task].attributes):
            raise self.fault(
                f"sets {lost[0]} itself in reset, so the task's attributes would have no effect. "
                "Give it in kwargs, or stop reset from setting it."
            )
        self.parts = [part for one in (self.env, *members(self.env)) for part in layers(one)]
        classes: set[type] = {type(part) for part in self.parts}
        draws, strings = zip(*map(mentions, classes), strict=True)
        self.draws, self.known = frozenset().union(*draws), set().union(*strings)
        self.normalisers = [
            (part, _statistics(part))
            for part in self.parts
            if part is not part.unwrapped and NORMALISER.search(_words(part))
        ]
        # They stand in for a whole stretch of steps at once, which is quicker than for each.
        self.generators, self.envs.generators = self.envs.generators, OwnGenerators(0, ())
        self.space = copy.deepcopy(self.envs.action_space)
        self.space.seed(0)
        self.blanks: dict[str, Any] = {}
        self.steps, self.scaled, self.stuck = 0, True, False
        self.episode: tuple[int, bool] | None = None  # the first one's length, and if it was cut

    def step(self) -> int:
        """A checksum of what one more step gives."""
        try:
            predicting, rows = self.suite.goal == "prediction", self.envs.observations
            step, _ = self.envs.step(
                self.envs.behaviour() if predicting else [self.space.sample() for _ in rows]
            )
        except UsageError:
            raise
        except Exception:  # it may not allow every action, so this is for a run to find
            if not all(isinstance(info, Mapping) for info in self.envs.infos):
                raise self.fault("gave a step info that is not a dict. Give {} for none.") from None
            self.stuck = True
            return 0
        self.steps += 1
        for info in self.envs.infos:
            self.known |= info.keys()
            self.scaled &= RAW_REWARD not in info
            self.blanks |= {key: np.zeros_like(info[key]) for key in self.suite.info if key in info}
        if self.episode is None and (step.terminated[0] or step.truncated[0]):
            self.episode = self.steps, bool(step.truncated[0])
        given = step.observations, step.next_observations, step.rewards, step.terminated
        return zlib.crc32(b"".join(array.tobytes() for array in given))

    def begin(self) -> tuple[list[int], dict[str, bytes]]:
        """Checksums of the first steps, and the state of each held generator that they moved.

        They include a reset without a seed, as follows every episode.
        """
        before = self.held_generators()
        trace = [self.step() for _ in range(STEPS) if not self.stuck]
        if self.episode is None and not self.stuck and self.suite.score != "reward-per-step":
            self.envs.restart(0)
            self.steps *= self.suite.vectorised  # a vector environment's episode goes on
            trace.append(self.step())
        after = self.held_generators().items()
        return trace, {name: state for name, state in after if state != before.get(name)}

    def missing(self) -> list[str]:
        wanted = [*self.suite.info, *self.suite.achievements]
        if self.suite.score == "success" and not self.known & set(SUCCESS_KEYS):
            wanted.insert(0, "success")
        return [key for key in wanted if key not in self.known]

    def see_enough(self) -> None:
        """Play on to the end of an episode, if only that can show a key or the step limit."""
        unsure = self.suite.needs_limits and self.suite.declared_limit(self.task) is None
        while (unsure or self.missing()) and not (self.episode or self.stuck):
            self.step()
            if self.steps >= MOST_STEPS:
                break

    def require_keys(self) -> None:
        for key in () if self.stuck else self.missing():
            if self.episode or key not in self.suite.achievements:
                raise unreported(self.envs.boundary, key)

    def require_known_limit(self) -> None:
        length, cut = self.episode or (0, False)
        if self.suite.needs_limits and length > self.suite.step_limit(self.task):
            raise self.fault(
                f"played an episode of {length:,} steps but declares no such limit, so evaluation "
                f"would stop at {STEP_LIMIT:,}. Set max_steps under [evaluation]"
                + (f" to {length}." if cut else ".")
            )

    def require_switch(self) -> None:
        suite = self.suite
        later = (one[1:] for budget in suite.budgets for one in suite.sequences_at(budget))
        if suite.switch == "in-place" and any(self.task in tasks for tasks in later):
            try:
                self.envs.switch([self.task])
            except TypeError as error:
                raise self.fault(f"must take the task's kwargs in switch(): {error}") from error

    def refuse_normalisers(self) -> None:
        """Those with running statistics. One that scales by a constant does no harm."""
        for part, before in self.normalisers:
            if _statistics(part) == before:
                continue
            name = type(part).__name__
            if OF_REWARDS.search(_words(part)) and self.scaled:
                raise self.fault(
                    f"has the wrapper {name}, so its scaled rewards would be scored. Remove it "
                    f'and scale rewards in the agent, or give the true one as info["{RAW_REWARD}"].'
                )
            of_observations = "obs" in _words(part).lower() or not OF_REWARDS.search(_words(part))
            evaluated = any(self.suite.rules(budget).episodes for budget in self.suite.budgets)
            if of_observations and (evaluated or self.suite.goal == "prediction"):
                raise self.fault(
                    f"has the wrapper {name}, whose statistics would start again in every "
                    "evaluation. Remove it, and normalise observations in the agent."
                )

    def held_generators(self) -> dict[str, bytes]:
        """The state of each generator that the environment holds."""
        return {
            f"{place}.{name}": pickle.dumps(value)
            for place, part in enumerate(self.parts)
            for name, value in vars(part).items()
            if isinstance(value, GENERATORS) and not isinstance(value, random.SystemRandom)
        }


def _words(wrapper: Any) -> str:
    """Its class's name, and its running means and deviations by their usual names."""
    return " ".join([type(wrapper).__name__, *(key for key in vars(wrapper) if "_rms" in key)])


def _statistics(wrapper: Any) -> bytes:
    own = vars(wrapper).items()
    return cloudpickle.dumps([value for key, value in own if key not in ("env", "_cached_spec")])
