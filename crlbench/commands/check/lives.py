"""The short lives by which `check` tries an agent.

The agent lives one short life twice, through the real loop. The first time its policy is used in
mid-task, and the second time it is pickled and loaded. Neither should make a difference. Only if
the two lives differ does it live again, with one change at a time, to find the cause.
"""

import contextlib
import dataclasses
import io
import pickle
import time
import warnings
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ...core.protocol import Array, Step
from ...core.randomness import isolated
from ...core.run import Entry, Run
from ...core.suite import Evaluation
from ...jobs.pickling import OnlyBetweenTasksError, Pickler, Unpickler
from ...training.boundary import named
from ...training.distances import Outputs
from ...training.environments import Environments, InvalidActionError, checked
from ...training.loop import Life
from ...training.trial import USE_THE_SEED
from .report import Finding

STEPS = 1200  # a task, if the agent is fast enough
SECONDS = 4.5  # for one life
TASKS = 3
RULES = Evaluation(episodes=3, max_steps=20)


class _Watched:
    """An agent whose steps are noted, and which is evaluated in mid-task if `meddle` is set."""

    def __init__(self, agent: Any, meddle: Callable[[Any, Array], object] | None) -> None:
        self.agent, self.meddle = agent, meddle
        self.meddling_error: Exception | None = None
        self.actions: list[bytes] = []
        self.outcomes: list[tuple[int, int]] = []  # checksums of what came before and after each

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # pickle asks for these before there is an agent
            raise AttributeError(name)
        return getattr(self.agent, name)

    def observe(self, step: Step) -> None:
        self.actions.append(step.actions.tobytes())
        after = (
            step.next_observations.tobytes() + step.rewards.tobytes() + step.terminated.tobytes()
        )
        self.outcomes.append((zlib.crc32(step.observations.tobytes()), zlib.crc32(after)))
        observations = step.next_observations.copy()
        self.agent.observe(step)
        if self.meddle and len(self.actions) % 50 == 1:
            try:
                self.meddle(self.agent, observations)
            except Exception as error:  # which is no fault of its life, and is reported later
                self.meddle, self.meddling_error = None, error


class Trial:
    def __init__(self, entry: Entry, cls: type) -> None:
        self.entry, self.cls = entry, cls
        self.run = self._shortened(STEPS)
        self.can_resume = getattr(cls, "resumes", True) is not False
        self.agreed = False  # the first two lives did, which answers three questions at once

    def _shortened(self, steps: int) -> Run:
        entry, suite = self.entry, self.entry.suite
        first = suite.sequences_at(entry.budget)[suite.default_sequence]
        other = next((task for task in first if task != first[0]), first[0])
        suite = suite.with_sequences(entry.budget, [[first[0], other, first[0]]])
        rows = entry.public.num_envs
        suite = suite.with_budget(entry.budget, evaluation=RULES, num_envs=rows)
        suite = suite.with_steps(entry.budget, steps)
        return Run(dataclasses.replace(entry, suite=suite), 0, 0)

    def _live(self, meddle: bool = False, reload: bool = False, seconds: float = 1e9) -> Life:
        def build(spec: Any, **settings: Any) -> _Watched:
            return _Watched(self.cls(spec, **settings), self._ask if meddle else None)

        with isolated(self.run.stream("globals")):
            life = Life(self.run, build)
            deadline = time.monotonic() + seconds
            stretch = life.budget.steps_per_task * 3 // 5  # so that it also pauses inside tasks
            try:
                while not life.finished and time.monotonic() < deadline:
                    life.advance(1e9 if reload else 0.1, steps=stretch)
                    if reload and not life.finished:
                        life = _reloaded(life)
            finally:
                life.close()
        return life

    def _ask(self, agent: Any, observations: Array) -> list[Any]:
        """All that a new policy says about these observations."""
        with isolated(0):
            return self._answers(agent.policy(self.run.task_id(self.run.tasks[0])), observations)

    def _answers(self, policy: Any, observations: Array) -> list[Any]:
        def fresh() -> Any:
            if hasattr(policy, "reset"):
                policy.reset(np.ones(len(observations), bool))
            return policy

        with isolated(0):
            if self.entry.suite.goal == "prediction":
                return [np.array(fresh().values(observations.copy()))]
            actions = fresh()(observations.copy(), np.random.default_rng(0))
            actions = checked(actions, self.entry.public.action_space, len(observations))
            return [actions, *dataclasses.astuple(Outputs.of(fresh(), observations))]

    def _differs(self, life: Life) -> bool:
        traces = ((one.agent.actions, one.recorder.tables) for one in (life, self.first))
        return len({repr(trace) for trace in traces}) > 1

    def _strayed(self, life: Life) -> str | None:
        """The task whose environment left the first life's course before the agent did."""
        a, b = life.agent, self.first.agent
        for index, (one, other) in enumerate(zip(a.outcomes, b.outcomes, strict=True)):
            if one[0] == other[0] and a.actions[index] != b.actions[index]:
                break
            if one != other:
                return self.run.tasks[index * TASKS // len(a.outcomes)]
        return None

    def survives(self) -> Iterator[Finding]:
        self.first = self._live(meddle=True, seconds=SECONDS)
        if not self.first.finished:  # too slow for that length
            self.run = self._shortened(max(self.first.steps // TASKS, 2))
            self.first = self._live(meddle=True)
        tables = self.first.recorder.tables
        if any(np.isnan(row["value"]) for row in tables["distances"]):
            yield Finding(
                "Its policy's action values or probabilities are NaN.",
                "Look for a diverging update, such as too high a learning rate.",
            )

    def policy_is_fixed(self) -> Iterator[Finding]:
        envs = Environments(self.run.entry.suite, [self.run.tasks[0]] * 7, range(7))
        observations = envs.observations
        envs.close()
        with isolated(0):
            policy = self.first.agent.policy(self.run.task_id(self.run.tasks[0]))
        before = self._answers(policy, observations)
        for rows in [1, 2, 7] * 10:
            try:
                self._answers(policy, observations[:rows])
            except InvalidActionError as error:
                yield Finding(
                    f"Its policy fails on a batch of {rows}. {error}",
                    "Take the batch size from len(observations), and do not squeeze that axis.",
                )
                return
        after = [self._answers(policy, observations) for _ in range(3)]
        if any(pickle.dumps(_plain(one)) != pickle.dumps(_plain(before)) for one in after):
            yield Finding(
                "Its policy answers differently after use: it learns, or has its own generator.",
                "Update nothing in it (normalisers and batch norm included), and draw only from "
                "the rng that it is given. A policy with memory needs a reset(rows) method.",
            )

    def repeats(self) -> Iterator[Finding]:
        with contextlib.suppress(Exception):  # a later life will meet it again, and report it
            second = self._live(reload=self.can_resume)
            alike = not self._differs(second) and self._strayed(second) is None
            self.agreed = alike and self.first.agent.meddling_error is None
        if self.agreed:
            return
        self.meddled, self.first = self.first, self._live()
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            life = self._live()
        # PyTorch names each operation that it cannot make deterministic.
        said = (str(one.message) for one in warned if "use_deterministic" in str(one.message))
        if (task := self._strayed(life)) is not None:
            yield Finding(
                f"{named(self.entry.suite, task)} played two ways with the same seed and actions, "
                "so the agent cannot be checked further on it.",
                USE_THE_SEED,
            )
        elif self._differs(life) and (cause := next(said, None)):
            yield Finding(
                f"It does not repeat on this GPU, because {cause.partition(', but')[0]}.",
                "Use another operation there, or accept that a repeated or resumed run differs. "
                "To check the rest, give --device cpu.",
            )
        # Where only the very first life is different, the meddling in it is not the cause.
        elif self._differs(life) or (
            self._differs(self.meddled) and not self._differs(self._live(meddle=True))
        ):
            yield Finding(
                "The same seed gave two different lives.",
                "Seed every generator from spec.seed, as in np.random.default_rng(spec.seed). "
                "Keep no state in the class or the module, and none that depends on the clock.",
            )

    def ignores_evaluation(self) -> Iterator[Finding]:
        if self.agreed:
            return
        if error := self.meddled.agent.meddling_error:
            raise error
        if self._differs(self.meddled):
            yield Finding(
                "Using its policy disturbs training.",
                "The policy must draw from the rng that it is given, not the agent's, and must "
                "change nothing in the agent: counters, normalisers, or a network's eval() mode.",
            )

    def resumes(self) -> Iterator[Finding]:
        if self.agreed:
            return
        try:
            life = self._live(reload=True)
        except Exception as error:
            yield Finding(
                f"It cannot be pickled and loaded, so a run cannot resume: {error}",
                "Leave open files, locks, generators and loggers out in __getstate__, and make "
                "them again in __setstate__.",
            )
            return
        if self._differs(life):
            yield Finding(
                "After being pickled and loaded, it behaves differently.",
                "Keep all of its state in __getstate__. Arrays that are views of one another "
                "come back as separate copies, so make such views again in __setstate__.",
            )


def _reloaded(life: Life) -> Life:
    """With the environments as they are, since it is the agent that is on trial."""
    file, given = io.BytesIO(), [life.envs]
    try:
        Pickler(file, given, life.between_tasks).dump(life)
    except OnlyBetweenTasksError:
        return life
    file.seek(0)
    return Unpickler(file, given).load()


def _plain(answers: list[Any]) -> list[Any]:
    return [np.asarray(part).tolist() for part in answers]
