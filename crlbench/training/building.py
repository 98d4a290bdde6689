"""Building a task's environments."""

import contextlib
import sys
from typing import Any

import gymnasium as gym
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv

from ..core.errors import UsageError, missing_extra
from ..core.protocol import Spec
from ..core.suite import Suite

Env = gym.Env[Any, Any]
_imported: dict[str, str] = {}  # the hash of each of a user's environment modules


def find_modules(suite: Suite) -> None:
    """Let the environment modules that lie beside a user's suite be imported."""
    for module in {task.env.split(":")[0] for task in suite.tasks.values()} & suite.code.keys():
        if _imported.setdefault(module, suite.code[module]) != suite.code[module]:
            raise UsageError(f"{module} changed after it was imported. Restart Python.")
        if str(suite.path.parent) not in sys.path:
            sys.path.insert(0, str(suite.path.parent))


def _arguments(suite: Suite, task: str, run_seed: int) -> dict[str, Any]:
    """What Gymnasium needs to make the task."""
    find_modules(suite)
    declared = suite.tasks[task]
    given = {suite.run_seed: run_seed} if suite.run_seed else {}
    return {"id": declared.env} | declared.kwargs | given | suite.data_arguments


def make_vector_env(
    suite: Suite, task: str, rows: int, run_seed: int = 0
) -> VectorEnv[Any, Any, Any]:
    arguments = _arguments(suite, task, run_seed)
    env = gym.make_vec(num_envs=rows, vectorization_mode="vector_entry_point", **arguments)
    if env.metadata.get("autoreset_mode") != AutoresetMode.SAME_STEP:
        raise ValueError("a vectorised suite needs the autoreset mode SAME_STEP")
    return env


def make_env(suite: Suite, task: str, run_seed: int = 0) -> Env:
    """The task's environment, with array observations, and discrete spaces that start at 0."""
    env = gym.make(disable_env_checker=True, **_arguments(suite, task, run_seed))
    seen, acted = env.observation_space, env.action_space
    if isinstance(seen, spaces.Dict | spaces.Tuple):
        env = gym.wrappers.FlattenObservation(env)
    if isinstance(seen, spaces.Discrete) and seen.start:
        env = gym.wrappers.TransformObservation(
            env, lambda x: x - seen.start, spaces.Discrete(seen.n)
        )
    if isinstance(acted, spaces.Discrete) and acted.start:
        env = gym.wrappers.TransformAction(env, lambda a: a + acted.start, spaces.Discrete(acted.n))
    return env


def describe(suite: Suite) -> Spec:
    """What every agent is told of the suite. Refuses tasks that cannot be built, or that differ."""
    specs: dict[str, Spec] = {}
    for name, task in suite.tasks.items():
        try:
            env: Any = (
                make_vector_env(suite, name, 1) if suite.vectorised else make_env(suite, name)
            )
            with contextlib.closing(env):
                one = "single_" if suite.vectorised else ""
                seen, acted = (getattr(env, f"{one}{x}_space") for x in ("observation", "action"))
                info = getattr(env.unwrapped, "agent_info", {})
                specs[name] = Spec(seen, acted, discount=suite.discount, info=info)
        except Exception as error:
            if suite.extra and isinstance(error, ModuleNotFoundError):
                raise missing_extra(suite.name, suite.extra) from error
            cause = str(error).partition(" was raised from the environment creator")[0]
            raise UsageError(
                f"Task {name!r} cannot build the environment {task.env!r}: "
                f"{type(error).__name__}: {cause}"
            ) from error
        if suite.goal == "prediction" and not hasattr(env.unwrapped, "truth"):
            raise UsageError(f"Task {name!r} is for prediction, but {task.env!r} has no truth().")
        if suite.switch == "in-place" and not hasattr(env.unwrapped, "switch"):
            raise UsageError(f"Task {name!r} switches in place, but {task.env!r} has no switch().")
        exact = getattr(env.unwrapped, "mdp", env.unwrapped if suite.goal == "prediction" else None)
        if (discount := getattr(exact, "discount", suite.discount)) != suite.discount:
            raise UsageError(
                f"Task {name!r} works out its true values with discount {discount}, "
                f"but the suite's is {suite.discount}."
            )
    (first, spec), *others = specs.items()
    for kind in ("observation_space", "action_space"):
        if getattr(spec, kind).shape is None:
            raise UsageError(f"Task {first!r}: the {kind} {getattr(spec, kind)} is not an array.")
        for name, other in others:
            if getattr(other, kind) != getattr(spec, kind):
                raise UsageError(
                    f"Tasks {first!r} and {name!r} must have the same {kind}, "
                    f"but have {getattr(spec, kind)} and {getattr(other, kind)}."
                )
    return spec
