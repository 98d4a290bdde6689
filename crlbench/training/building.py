"""Building a task's environments."""

import contextlib
import copy
import itertools
import sys
from typing import Any

import gymnasium as gym
from gymnasium.vector import AutoresetMode, VectorEnv

from ..core.attributes import members, restore_attributes, set_attributes
from ..core.errors import UsageError, missing_extra
from ..core.protocol import Spec
from ..core.randomness import isolated
from ..core.suite import Suite
from .boundary import Boundary, named

Env = gym.Env[Any, Any]


def make_vector_env(
    suite: Suite, task: str, rows: int, run_seed: int = 0
) -> VectorEnv[Any, Any, Any]:
    suite.find_modules()
    env = suite.tasks[task].make(suite.arguments(run_seed), rows)
    if env.metadata.get("autoreset_mode") != AutoresetMode.SAME_STEP:
        raise ValueError("a vectorised suite needs the autoreset mode SAME_STEP")
    return env


def make_env(suite: Suite, task: str, run_seed: int = 0) -> Env:
    suite.find_modules()
    return suite.tasks[task].make(suite.arguments(run_seed))


def switch_env(env: Any, suite: Suite, task: str) -> None:
    """Make the environment that of another task, in place."""
    restore_attributes(env)
    for one in _switches(env):
        one.switch(**copy.deepcopy(suite.tasks[task].kwargs))
    set_attributes(env, suite.tasks[task].attributes)


def _switches(env: Any) -> list[Any]:
    """What has a switch(): the environment itself, or those inside a vector environment."""
    inside = [env] if hasattr(env.unwrapped, "switch") else members(env)
    return [one.unwrapped for one in inside if hasattr(one.unwrapped, "switch")]


def describe(suite: Suite) -> Spec:
    """What every agent is told of the suite. Refuses tasks that cannot be built, or that differ."""
    specs: dict[str, Spec] = {}
    for name in suite.tasks:
        with (
            isolated(0),
            contextlib.redirect_stdout(sys.stderr),
            contextlib.closing(_built(suite, name)) as env,
        ):
            boundary = Boundary(env, named(suite, name))
            _require_methods(suite, name, env)
            seen, acted = boundary.observation_space, boundary.action_space
            info = getattr(env.unwrapped, "agent_info", {})
            specs[name] = Spec(seen, acted, discount=suite.discount, info=info)
    (first, spec), *others = specs.items()
    for kind in ("observation_space", "action_space"):
        for name, other in others:
            if getattr(other, kind) != getattr(spec, kind):
                raise UsageError(
                    f"Tasks {first!r} and {name!r} must have the same {kind}, "
                    f"but have {getattr(spec, kind)} and {getattr(other, kind)}."
                )
    if suite.switch == "in-place":
        _require_one_environment(suite)
    return spec


def _built(suite: Suite, name: str) -> Any:
    env = suite.tasks[name].env
    try:
        return make_vector_env(suite, name, 1) if suite.vectorised else make_env(suite, name)
    except Exception as error:
        if suite.extra and isinstance(error, ModuleNotFoundError):
            raise missing_extra(suite.name, suite.extra) from error
        cause = str(error).partition(" was raised from the environment creator")[0]
        if not isinstance(error, UsageError):
            cause = f"{type(error).__name__}: {cause}"
        if isinstance(error, gym.error.UnregisteredEnv) and ":" not in env:
            cause += f'\nIf a package registers it, name that too, as in env = "package:{env}".'
        raise UsageError(f"Task {name!r} cannot build the environment {env!r}: {cause}") from error


def _require_methods(suite: Suite, name: str, env: Any) -> None:
    task, tasks = suite.tasks[name], suite.tasks.values()
    if suite.goal == "prediction" and not hasattr(env.unwrapped, "truth"):
        raise UsageError(f"Task {name!r} is for prediction, but {task.env!r} has no truth().")
    if suite.switch == "in-place" and not _switches(env):  # noqa: SIM102
        if any(one.kwargs != task.kwargs for one in tasks) or not any(t.attributes for t in tasks):
            raise UsageError(
                f"Task {name!r} switches in place, but {task.env!r} has no switch(). "
                "Write one, or let the tasks differ only in their attributes."
            )
    exact = getattr(env.unwrapped, "mdp", env.unwrapped if suite.goal == "prediction" else None)
    if (discount := getattr(exact, "discount", suite.discount)) != suite.discount:
        raise UsageError(
            f"Task {name!r} works out its true values with discount {discount}, "
            f"but the suite's is {suite.discount}."
        )


def _require_one_environment(suite: Suite) -> None:
    sequences = (sequence for budget in suite.budgets for sequence in suite.sequences_at(budget))
    for a, b in (pair for sequence in sequences for pair in itertools.pairwise(sequence)):
        for key in "env", "wrappers":
            if getattr(suite.tasks[a], key) != getattr(suite.tasks[b], key):
                raise UsageError(
                    f"Task {a!r} switches to {b!r} in place, so they must have the same {key}. "
                    "Let them differ in kwargs or attributes."
                )
