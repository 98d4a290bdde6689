"""Pickling a life without the objects that its next process will supply."""

import inspect
import pickle
from collections.abc import Sequence
from typing import Any

import cloudpickle
import gymnasium as gym

from ..core.libraries import is_users

HOOKS = ("__getstate__", "__reduce__", "__reduce_ex__")


class OnlyBetweenTasksError(Exception):
    pass


class Pickler(cloudpickle.Pickler):
    """Writes only the places of the `given` objects, whose paths may change before a resume.

    A user's class that chooses what to pickle may leave out what it rebuilds at a boundary, such
    as a replay. Inside a task it is refused, unless it says `pickles = True`.
    """

    def __init__(self, file: Any, given: Sequence[Any], between_tasks: bool) -> None:
        super().__init__(file)
        self.places = {id(one): place for place, one in enumerate(given)}
        self.between_tasks, self.met = between_tasks, set[type]()

    def persistent_id(self, one: Any) -> int | None:
        if not self.between_tasks and (kind := type(one)) not in self.met:
            self.met.add(kind)
            if _chooses_what_to_pickle(kind) and not getattr(kind, "pickles", False):
                raise OnlyBetweenTasksError(
                    f"{kind.__name__} chooses what to pickle. If that is all of its state at any "
                    "step, give the class pickles = True"
                )
        return self.places.get(id(one))


def _chooses_what_to_pickle(kind: type) -> bool:
    if issubclass(kind, gym.Env | gym.vector.VectorEnv):  # its suite has vouched for it
        return False
    hooks = (inspect.getattr_static(kind, name, None) for name in HOOKS)
    return any(inspect.isfunction(hook) and is_users(hook.__module__) for hook in hooks)


class Unpickler(pickle.Unpickler):
    def __init__(self, file: Any, given: Sequence[Any]) -> None:
        super().__init__(file)
        self.given = given

    def persistent_load(self, place: int) -> Any:
        return self.given[place]
