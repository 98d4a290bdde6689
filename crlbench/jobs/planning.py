"""Turning a request into runs, and refusing a bad one before any training."""

import contextlib
import copy
import dataclasses
import fnmatch
import inspect
import sys
import typing
from collections.abc import Iterable, Mapping
from typing import Any

from gymnasium import spaces

from ..core import settings as agent_settings
from ..core.catalogue import AgentCode, Form, find_agent, misfit
from ..core.errors import UsageError, unknown
from ..core.protocol import Needs, Spec
from ..core.randomness import isolated
from ..core.run import Entry, Run
from ..core.suite import Suite
from ..training.building import describe
from ..training.trial import try_tasks
from .placement import Placement

MAX_RUNS = 100_000
MAX_LABEL = 100


def make_entry(
    agent: str | type,
    suite: Suite,
    budget: str,
    settings: Mapping[str, Any] | None = None,
    name: str | None = None,
    device: str = "auto",
    where: Placement | None = None,
) -> Entry:
    suite.budget(budget)
    public = describe(suite)
    actions = action_kind(public)
    code = find_agent(agent, suite, actions)
    cls = code.load()
    required = ["observe", "policy", *(["act"] if suite.goal == "control" else [])]
    if missing := [method for method in required if not callable(getattr(cls, method, None))]:
        raise misfit(code.name, f"it has no {' or '.join(missing)} method", suite, actions)
    label = code.name if name is None else name.strip()
    if not (label and label.isprintable() and len(label) <= MAX_LABEL):
        raise UsageError(f"A name needs 1 to {MAX_LABEL} printable characters, not {label[:40]!r}.")

    scope, own = f"{suite.preset_name}/{budget}", _own_presets(cls, suite, budget)
    presets = agent_settings.resolve(cls, scope, own)
    chosen = copy.deepcopy(agent_settings.resolve(cls, scope, own | dict(settings or {})))
    agent_settings.require_complete(cls, chosen)
    overrides = {k: v for k, v in chosen.items() if k not in presets or presets[k] != v}
    num_envs = suite.budget(budget).num_envs
    device = _device(device, code, where := where or Placement())
    public = dataclasses.replace(public, device=device, num_envs=num_envs)
    entry = Entry(label, code, _needs(cls, chosen), chosen, overrides, suite, budget, public)
    here = public if where.executor == "local" else dataclasses.replace(public, device="cpu")
    try_tasks(suite)
    _try_building(dataclasses.replace(entry, public=here), cls)
    return entry


def _own_presets(cls: type, suite: Suite, budget: str) -> dict[str, Any]:
    """A user's classes may name her suite by its own name, too. The reference agents may not."""
    scopes = f"{suite.name}/{budget}", f"{suite.preset_name}/{budget}"
    hers = (owner for owner in cls.__mro__[::-1] if not owner.__module__.startswith("crlbench."))
    found: dict[str, Any] = {}
    for owner in hers if suite.name != suite.preset_name else ():
        for pattern, chosen in vars(owner).get("presets", {}).items():
            if any(fnmatch.fnmatchcase(scope, pattern) for scope in scopes):
                found |= chosen
    return found


def action_kind(spec: Spec) -> str | None:
    if isinstance(spec.action_space, spaces.Discrete):
        return "discrete"
    space = spec.action_space
    return "continuous" if isinstance(space, spaces.Box) and space.dtype.kind == "f" else None


def make_grid(
    suite: Suite,
    budget: str,
    sequences: Iterable[int] | None = None,
    seeds: Iterable[int] | None = None,
    full: bool = False,
) -> list[tuple[int, int]]:
    """The (sequence, seed) pairs asked for: one by default, and the official grid with `full`."""
    if full:
        if sequences is not None or seeds is not None:
            raise UsageError("--full chooses the sequences and seeds; give it or them, not both.")
        return suite.grid(budget)
    sequences = list(dict.fromkeys([suite.default_sequence] if sequences is None else sequences))
    seeds = list(dict.fromkeys(suite.budget(budget).seeds[:1] if seeds is None else seeds))
    if not 0 < len(sequences) * len(seeds) <= MAX_RUNS:
        raise UsageError(f"Ask for 1 to {MAX_RUNS:,} runs, not {len(sequences) * len(seeds):,}.")
    for kind, numbers, limit in (
        ("sequence", sequences, len(suite.sequences_at(budget))),
        ("seed", seeds, 2**31),
    ):
        for number in numbers:
            if number not in range(limit):
                raise UsageError(f"{suite.name} has no {kind} {number!r}; use 0 to {limit - 1}.")
    return [(int(sequence), int(seed)) for seed in seeds for sequence in sequences]


def decides_needs(cls: type) -> Any:
    """The base whose `needs_for(settings)` applies, unless a subclass has stated its `needs`."""
    nearest = next((c for c in cls.__mro__ if {"needs", "needs_for"} & vars(c).keys()), object)
    return nearest if "needs_for" in vars(nearest) else None


def _needs(cls: Any, settings: dict[str, Any]) -> Needs:
    needs: Any = cls.needs_for(settings) if decides_needs(cls) else getattr(cls, "needs", "nothing")
    if needs not in typing.get_args(Needs):
        raise unknown(f"value of {cls.__name__}.needs:", needs, typing.get_args(Needs))
    return needs


def _device(device: str, code: AgentCode, where: Placement) -> str:
    """ "auto" gives a user's PyTorch agent a GPU if there is one; reference agents keep the CPU."""
    if device not in ("auto", "cpu", "cuda") and not (
        device[:5] == "cuda:" and device[5:].isdigit()
    ):
        raise unknown("device", device, ["auto", "cpu", "cuda"])
    if device == "cpu" or (device == "auto" and not code.uses_torch):
        return "cpu"
    if where.executor == "local":
        import torch

        if device == "auto":
            return "cuda" if torch.cuda.is_available() else "cpu"
        if int(device[5:] or 0) >= torch.cuda.device_count():
            raise UsageError(f"PyTorch finds no GPU for --device {device}. Use --device cpu.")
    elif device == "auto":  # this machine's GPUs say nothing of a cluster's
        return "cuda" if where.gpus else "cpu"
    return "cpu" if isinstance(code.origin, Form) and not code.origin.gpu else device


def _try_building(entry: Entry, cls: type) -> None:
    """Let the agent refuse the suite now. Any other error is left to fail the run."""
    run = Run(entry, entry.suite.default_sequence, 0)
    try:
        inspect.signature(cls).bind(run.spec(), **entry.settings)
    except TypeError:
        raise UsageError(f"{cls.__name__} needs __init__(self, spec, ...).") from None
    with isolated(0), contextlib.redirect_stdout(sys.stderr):
        try:
            agent = cls(run.spec(), **copy.deepcopy(entry.settings))
            predicts = entry.suite.goal == "control" or hasattr(
                agent.policy(run.task_id(run.tasks[0])), "values"
            )
        except UsageError:
            raise
        except (Exception, SystemExit):
            return
    if not predicts:
        reason = "this is a prediction suite, and its policy has no values(observations)"
        raise misfit(entry.code.name, reason, entry.suite, None)
