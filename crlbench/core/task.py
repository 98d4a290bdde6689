"""A task's declaration, and the environment that it declares."""

import copy
import importlib
import math
import pkgutil
import re
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator

from .attributes import layers, members, set_attributes
from .errors import UsageError
from .files import Declaration

# The packages that register well-known ids when they are imported.
PACKAGES = {r"ALE/|\w+NoFrameskip-": "ale_py", r"MiniGrid-|BabyAI-": "minigrid"}
# What environments call their step limit, if they have no TimeLimit wrapper.
LIMITS = "max_episode_steps", "_max_episode_steps", "max_steps", "max_path_length"


def _module_and_class(text: str) -> str:
    if not re.fullmatch(r"[\w.]+:[\w.]+", text):
        raise ValueError(f'write {text!r} as "module:Class"')
    return text


class Task(Declaration):
    env: str  # a Gymnasium id, module:Id or module:Class
    kwargs: dict[str, Any] = {}
    wrappers: list[Annotated[str, AfterValidator(_module_and_class)]] = []  # the innermost first
    attributes: dict[str, Any] = {}

    @property
    def modules(self) -> list[str]:
        return [name.split(":")[0] for name in (self.env, *self.wrappers) if ":" in name]

    @property
    def built_in(self) -> bool:
        """Whether its environment is one of crlbench's, as the project's tests check it."""
        return self.env.startswith("crlbench.suites.") and not (self.wrappers or self.attributes)

    def attribute(self, path: str) -> Any:
        """The value that it gives to a name such as "model.opt.gravity", or None."""
        if path in self.attributes:
            return self.attributes[path]
        found: Any = self.attributes
        for name in path.split("."):
            found = found.get(name) if isinstance(found, dict) else None
        return found

    def make(self, further: dict[str, Any], rows: int | None = None) -> Any:
        """A new environment, or a vector environment if `rows` is given."""
        import gymnasium as gym

        found, kwargs = _find(self.env), copy.deepcopy(self.kwargs) | further
        env: Any
        if rows is None:
            env = gym.make(found, disable_env_checker=True, **kwargs)
        else:
            env = gym.make_vec(found, rows, "vector_entry_point", **kwargs)
        set_attributes(env, self.attributes)
        for name in self.wrappers:
            try:
                env = pkgutil.resolve_name(name)(env)
            except Exception as error:
                raise UsageError(
                    f"Its wrapper {name} fails with {type(error).__name__}: {error}"
                ) from error
        return env


def require_drifting(path: str, tasks: dict[str, Task]) -> None:
    """Every task must give the attribute a number, or an array of one shape."""
    shapes = set()
    for name, task in tasks.items():
        value = np.array(task.attribute(path), object)
        if not all(type(x) in (int, float) and math.isfinite(x) for x in value.flat):
            raise ValueError(f"{path} drifts, so tasks.{name}.attributes must give it a number")
        shapes.add(value.shape)
    if len(shapes) > 1:
        raise ValueError(f"{path} drifts, so it must have the same shape in every task")


def _find(env: str) -> Any:
    """What Gymnasium makes the environment from: its id, or a specification of its class."""
    from gymnasium.envs.registration import EnvSpec, registry

    package, colon, name = env.rpartition(":")
    if not colon:
        known = (package for ids, package in PACKAGES.items() if re.match(ids, env))
        return env if env in registry else ":".join([*known, env])
    if not callable(creator := getattr(importlib.import_module(package), name, None)):
        return env
    # The name may also be an id without its version, unless another package registered that.
    homes = {package.split(".")[0], _package_of(creator)}
    for spec in registry.values():
        if (spec.namespace, spec.name) == (None, name):  # noqa: SIM102
            if _package_of(spec.entry_point or spec.vector_entry_point) in homes:
                return env
    return EnvSpec(name, entry_point=env, vector_entry_point=env)


def _package_of(creator: Any) -> str:
    place = creator if isinstance(creator, str) else getattr(creator, "func", creator).__module__
    return re.split("[.:]", place)[0]


def declared_limit(env: Any) -> int | None:
    """The most steps that the environment says an episode can last."""
    from gymnasium.wrappers import TimeLimit

    parts = [part for one in (env, *members(env)[:1]) for part in layers(one)]
    if wrapped := [part._max_episode_steps for part in parts if isinstance(part, TimeLimit)]:
        return min(wrapped)
    named = [getattr(part, name, None) for part in parts for name in LIMITS]
    named.append(getattr(env.unwrapped.spec, "kwargs", {}).get("max_num_frames_per_episode"))
    return next((limit for limit in named if isinstance(limit, int) and limit > 0), None)
