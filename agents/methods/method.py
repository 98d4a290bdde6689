"""The base of every method."""

from abc import ABCMeta
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from crlbench import Array, Policy, Step

from ..shared.torch_view import Batch

if TYPE_CHECKING:
    from torch import Tensor, nn


class Composable(ABCMeta):
    def __add__(cls, other: type) -> type:
        """`A + B` is to `evaluate` what "a+b" is to the command line."""
        home = other.__module__ if cls.__module__.startswith("crlbench.") else cls.__module__
        members = {"composed_of": (cls, other), "__module__": home}
        return Composable(f"{cls.__name__}+{other.__name__}", (Method,), members)


class Method(metaclass=Composable):
    """What makes a learner continual. This one does nothing, and every hook is optional."""

    needs = "nothing"
    learners: tuple[str, ...] = ("dqn", "sac", "ppo")  # those that it can run on

    def __init__(self, learner: Any) -> None:
        self.learner = learner

    def build(self, network: "nn.Module") -> "nn.Module":
        """The module to train in place of `network`."""
        return network

    def loss(self, batch: Batch) -> "Tensor | None":
        """A scalar to add to the learner's loss."""
        return None

    def after_update(self) -> None:
        """Change weights in place. It is called under `no_grad`."""

    def begin_task(self, task: int | None) -> None:
        pass

    def end_task(self) -> None:
        pass

    def observe(self, step: Step) -> None:
        """The learner sees the step here. If an override skips this, it sees it afterwards."""
        self.learner.pass_on(step)

    def act(self, observations: Array) -> Array:
        return self.learner.decide("act", observations)

    def policy(self, task: int | None) -> Policy:
        return self.learner.decide("policy", task)

    def diagnostics(self) -> Mapping[str, Any]:
        return {}

    @classmethod
    def objection(cls, other: type["Method"]) -> str | None:
        """Why it cannot be composed with the other method, if it cannot."""
        return None

    @classmethod
    def overrides(cls, hook: str) -> bool:
        return getattr(cls, hook) is not getattr(Method, hook)

    @staticmethod
    def as_agent(methods: Sequence[type], learner: str) -> type:
        """How the harness makes an agent of methods."""
        from .composition import compose

        return compose(methods, learner)
