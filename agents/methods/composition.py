"""Putting methods on a learner, which makes an ordinary agent of them."""

import copy
import functools
import importlib
import inspect
import itertools
import math
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

from crlbench import Array, Policy, Spec, Step, UsageError
from crlbench.core.protocol import Needs
from crlbench.core.settings import decides_needs, keywords_of_methods, needs_of

from ..shared.learner import Learner
from .method import Method

DECISIONS = {"act": "the actions in training", "policy": "the policy that is evaluated"}


class WithMethods(Learner):
    """Comes before a learner among a class's bases, and passes the harness's calls to its methods.

    A call that a method makes to its learner, while it is being asked, reaches the learner itself.
    """

    learner_class: ClassVar[type[Learner]]
    method_classes: ClassVar[tuple[type[Method], ...]]

    def __init__(self, spec: Spec, **settings: Any) -> None:
        names = keywords_of_methods(type(self))
        theirs = {name for one in names for name in one}
        own = {k.rpartition(".")[2]: v for k, v in settings.items() if k not in theirs}
        super().__init__(spec, **own)
        made = {}
        # Those that build come first, so that the others find the finished network.
        for i in sorted(
            range(len(names)), key=lambda i: not self.method_classes[i].overrides("build")
        ):
            made[i] = method = self.method_classes[i](self, **_given(names[i], settings))
            vars(method).setdefault("learner", self)
            if method.overrides("build"):
                self.rebuild(_Builder(method))
        self.methods = [made[i] for i in sorted(made)]
        self.loss_hooks |= {
            one: functools.partial(_checked_loss, one) for one in self._with("loss")
        }
        self.update_hooks += [one.after_update for one in self._with("after_update")]
        self.deciders = {hook: one for hook in DECISIONS for one in self._with(hook)}
        self.observers = self._with("observe")[::-1]
        self.untold: list[Callable[[Step], None]] | None = None

    def _with(self, hook: str) -> list[Method]:
        return [method for method in self.methods if method.overrides(hook)]

    @classmethod
    def needs_for(cls, settings: Mapping[str, Any]) -> str:
        """The most that any of its methods needs."""
        told = [
            needs_of(method, _given(names, settings))
            for method, names in zip(cls.method_classes, keywords_of_methods(cls), strict=True)
        ]
        return max(told, key=typing.get_args(Needs).index)

    def begin_task(self, task: int | None) -> None:
        with self.online.watched():
            for method in self.methods:
                method.begin_task(task)

    def end_task(self) -> None:
        with self.online.watched():
            for method in self.methods:
                method.end_task()

    def act(self, observations: Array) -> Array:
        return self.decide("act", observations)

    def policy(self, task: int | None) -> Policy:
        return self.decide("policy", task)

    def decide(self, hook: str, argument: Any) -> Any:
        if (method := self.deciders.pop(hook, None)) is None:
            return getattr(super(), hook)(argument)
        try:
            return getattr(method, hook)(argument)
        finally:
            self.deciders[hook] = method

    def observe(self, step: Step) -> None:
        self.pass_on(step)

    def pass_on(self, step: Step) -> None:
        """Each method, and then the learner, sees the step exactly once."""
        if outermost := self.untold is None:
            self.untold = [super().observe, *(method.observe for method in self.observers)]
        while self.untold:
            self.untold.pop()(step)
        if outermost:
            self.untold = None

    def diagnostics(self) -> dict[str, Any]:
        found = super().diagnostics(), *(method.diagnostics() for method in self.methods)
        return {name: value for one in found for name, value in one.items()}


def _given(names: Mapping[str, str], settings: Mapping[str, Any]) -> dict[str, Any]:
    """One method's share of the settings, under its own keywords."""
    return {key: settings[name] for name, key in names.items() if name in settings}


class _Builder:
    """Builds through the method at first. Later draws of weights go through a copy of it, so that
    the method goes on holding the network that is trained."""

    def __init__(self, method: Method) -> None:
        self.method, self.used = method, False

    def __call__(self, network: Any) -> Any:
        from torch import nn

        method = self.method
        if self.used:
            method, state = copy.copy(method), vars(method).items()
            vars(method).update({k: x.copy() for k, x in state if type(x) in (list, dict, set)})
        self.used = True
        if not isinstance(built := method.build(network), nn.Module):
            raise UsageError(f"{_place(method.build)} must return an nn.Module, not {built!r}.")
        return built


def _checked_loss(method: Method, batch: Any) -> Any:
    import torch

    loss: Any = method.loss(batch)
    if loss is None or (isinstance(loss, int | float) and loss == 0):
        return None
    if not isinstance(loss, torch.Tensor):
        problem = f"gave a {type(loss).__name__}, which autograd cannot follow"
    elif loss.numel() != 1:
        problem = f"gave a tensor of shape {tuple(loss.shape)}. Take its mean or its sum"
    elif not math.isfinite(loss.item()):
        problem = f"gave {loss.item()}"
    elif loss.requires_grad or loss == 0:
        return loss.view(()) if loss.requires_grad else None
    else:
        problem = "gave a tensor that is detached from the weights"
    raise ValueError(f"{_place(method.loss)} must give a scalar tensor or None, but {problem}.")


def _place(hook: Any) -> str:
    code = inspect.unwrap(hook).__code__
    return f'{hook.__qualname__} (File "{code.co_filename}", line {code.co_firstlineno})'


def compose(methods: Sequence[Any], learner: str) -> type:
    """The agent that is these methods on the learner of this name, unless they cannot be."""
    while any(hasattr(one, "composed_of") for one in methods):
        methods = [part for one in methods for part in getattr(one, "composed_of", [one])]
    for method in methods:
        if not issubclass(method, Method):
            raise UsageError(f"{method.__name__} is a whole agent. Only methods can be composed.")
        unheard = [hook for hook in ("begin_task", "end_task") if method.overrides(hook)]
        if unheard and not decides_needs(method) and method.needs == "nothing":
            raise UsageError(
                f'{method.__name__}.{unheard[0]} would never be called, since needs is "nothing". '
                'Set needs = "boundaries" in the class, or subclass Finetune.'
            )
        if learner not in method.learners:
            raise UsageError(
                f"{method.__name__} runs on {' and '.join(map(str.upper, method.learners))}, "
                f"and this suite needs {learner.upper()}."
            )
    for a, b in itertools.combinations(methods, 2):
        shared = (
            f"both decide {x}" for h, x in DECISIONS.items() if a.overrides(h) and b.overrides(h)
        )
        same = "they are the same method" if a is b else None
        if reason := same or next(shared, None) or a.objection(b) or b.objection(a):
            raise UsageError(f"{a.__name__} and {b.__name__} cannot be composed: {reason}.")
    module = importlib.import_module(f"..{learner}.learner", __package__)
    return on_learner(getattr(module, learner.upper()), *methods)


@functools.cache
def on_learner(learner: type[Learner], *methods: type[Method]) -> Any:
    """A subclass of the learner. It counts as a user's class if any of the methods is one."""
    hers = [one.__module__ for one in methods if not one.__module__.startswith("crlbench.")]
    if hers:  # before a run seeds it and gives it one thread, since a method may reach it late
        importlib.import_module("torch")
    name = "+".join(method.__name__ for method in methods)
    module = hers[0] if hers else learner.__module__.rpartition(".")[0]
    return type(
        name,
        (WithMethods, learner),
        {"learner_class": learner, "method_classes": methods, "__module__": module},
    )
