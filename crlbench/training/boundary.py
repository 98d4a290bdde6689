"""Turning what an environment gives into what agents get, or refusing it by name."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv

from ..core.errors import UsageError
from ..core.protocol import Array
from ..core.suite import Suite

ARRAYS = spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary
IMAGE_ONLY = 'wrappers = ["minigrid.wrappers:ImgObsWrapper"]'


class BadEnvironmentError(UsageError):
    """A fault of the environment, for which the agent is not to blame."""


def named(suite: Suite, task: str) -> str:
    return f"The environment {suite.tasks[task].env!r} of task {task!r}"


def within(values: Array, first: int, count: int) -> bool:
    """Whether all are among `count` integers. For few rows, a plain loop is far the quickest."""
    for value in values.tolist():  # noqa: SIM110
        if not 0 <= value - first < count:
            return False
    return True


class Boundary:
    """Agents see arrays, and discrete spaces that start at 0, whatever the environment has."""

    def __init__(self, env: Any, name: str) -> None:
        one = "single_" if isinstance(env.unwrapped, VectorEnv) else ""
        self.name, self.native = name, getattr(env, f"{one}observation_space")
        self.nested = isinstance(self.native, spaces.Dict | spaces.Tuple)
        seen = self._flattened() if self.nested else self.native
        self.observation_space, self.first_observation = _from_zero(seen)
        self.action_space, self.first_action = _from_zero(getattr(env, f"{one}action_space"))
        for kind, space in ("observation", seen), ("action", self.action_space):
            if space.shape is None:
                raise self.fault(
                    f"has the {kind}_space {space}, which is not an array. "
                    "Add a wrapper that makes it one to the task's wrappers."
                )

    def fault(self, text: str) -> BadEnvironmentError:
        return BadEnvironmentError(f"{self.name} {text}")

    def _flattened(self) -> spaces.Space[Any]:
        for where, part in _parts(self.native):
            if not isinstance(part, (*ARRAYS, spaces.Text, spaces.OneOf)):
                mission = type(part).__name__ == "MissionSpace"
                raise self.fault(
                    f"gives its mission as text, in observation{where}, but agents get arrays. "
                    f"To keep only the image, add {IMAGE_ONLY} to the task."
                    if mission
                    else f"has a {type(part).__name__} as observation{where}, which is not an "
                    "array. Add a wrapper that drops or encodes it to the task's wrappers."
                )
        return spaces.flatten_space(self.native)

    def observations(self, rows: Any) -> Array:
        """A new array, from one observation for each row."""
        if self.nested:
            rows = [spaces.flatten(self.native, self._whole(self.native, one)) for one in rows]
            return np.array(rows, self.observation_space.dtype)
        array = self._array(self.native, rows)
        return array - self.first_observation if self.first_observation else array

    def _whole(self, space: Any, value: Any, where: str = "") -> Any:
        """A nested observation, once each part is checked. Flattening would cast it unseen."""
        if isinstance(space, spaces.Dict | spaces.Tuple):
            for key, part in _children(space):
                try:
                    inner = value[key]
                except (LookupError, TypeError):
                    raise self.fault(
                        f"gave no observation{where}[{key!r}], which its observation_space has. "
                        "Make the two agree."
                    ) from None
                self._whole(part, inner, f"{where}[{key!r}]")
        elif isinstance(space, ARRAYS):
            self._array(space, [value], where)
        return value

    def _array(self, space: Any, rows: Any, where: str = "") -> Array:
        try:
            array = np.array(rows)
        except ValueError:  # the rows differ in shape, or the parts of one do
            for one in rows if len(rows) > 1 else ():
                self._array(space, [one], where)
            raise self._mismatch(where, f"of type {type(rows[0]).__name__}", space) from None
        if array.dtype != space.dtype or array.shape[1:] != space.shape:
            array = self._cast(space, array, rows, where)
        # A sum of squares is NaN only if a term is, and is the quickest way to find one.
        if array.dtype.kind == "f" and math.isnan(np.vdot(array, array)):
            raise self.fault(
                f"gave an observation{where} with NaN in it. Look for a division by zero or a "
                "simulation that diverges, and end the episode before it does."
            )
        if type(space) is spaces.Discrete and not within(array, int(space.start), int(space.n)):
            stray = next(value for value in array.tolist() if value not in space)
            raise self._mismatch(where, f"of {stray}", space)
        return array

    def _cast(self, space: Any, array: Array, rows: Any, where: str) -> Array:
        """Into the space's type, if that loses no more than a float's last digits."""
        if array.dtype.kind not in "biuf":
            raise self._mismatch(where, f"of type {type(rows[0]).__name__}", space)
        if array.shape[1:] != space.shape:
            raise self._mismatch(where, f"of shape {array.shape[1:]}", space)
        if space.dtype.kind == "f":
            return array.astype(space.dtype)
        with np.errstate(invalid="ignore"):
            cast = array.astype(space.dtype)
        if len(lost := array[cast != array]):
            found = f"of type {array.dtype}, with values such as {lost[0]:.6g}"
            raise self._mismatch(where, f"{found} that {space.dtype} cannot hold", space)
        return cast

    def _mismatch(self, where: str, found: str, space: Any) -> BadEnvironmentError:
        declared = " ".join(str(space).split())
        if len(declared) > 60:
            declared = f"a {type(space).__name__} of shape {space.shape} and type {space.dtype}"
        return self.fault(
            f"gave an observation{where} {found}, but its observation_space declares {declared}. "
            "Make the two agree."
        )

    def column(self, rows: Any, kind: type, what: str) -> Array:
        """One number for each row, where each may have come as an array of one value."""
        try:
            array: Array = np.array(rows, kind)
            if array.ndim == 1:
                return array
        except (ValueError, TypeError):
            pass
        return np.array([self.number(one, what) for one in rows], kind)

    def number(self, value: Any, what: str) -> float:
        try:
            return float(np.asarray(value).item())
        except (ValueError, TypeError):
            raise self.fault(f"gave {value!r:.60} as {what}. Make that one number.") from None


def _from_zero(space: Any) -> tuple[Any, int]:
    if isinstance(space, spaces.Discrete) and space.start:
        return spaces.Discrete(int(space.n)), int(space.start)
    return space, 0


def _children(space: Any) -> Iterator[tuple[Any, Any]]:
    yield from space.items() if isinstance(space, Mapping) else enumerate(space)


def _parts(space: Any, where: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in _children(space):
            yield from _parts(part, f"{where}[{key!r}]")
    else:
        yield where, space
