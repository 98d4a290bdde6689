"""Turning a request into runs, and refusing a bad one before any training."""

import contextlib
import copy
import dataclasses
import inspect
import math
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from gymnasium import spaces

from ..core.catalogue import AgentCode, InFile, find_agent, load_agent, misfit
from ..core.edits import edited, note_left
from ..core.errors import UsageError, unknown
from ..core.files import digest
from ..core.inputs import SIDES, UNEDITED, Inputs
from ..core.protocol import Spec
from ..core.provenance import note_code
from ..core.randomness import isolated
from ..core.remembered import forget_changed, reserve_named
from ..core.run import Entry, Run
from ..core.settings import needs_of, require_complete, resolve, without_neutral
from ..core.suite import Suite
from ..core.values import Values
from ..core.watching import Watch
from ..training.building import describe
from ..training.trial import try_tasks
from .placement import Placement

MAX_RUNS = 100_000
MAX_LABEL = 100
MAX_ENVS = 65_536


class UnevenStepsError(UsageError):
    """A task's steps cannot be shared equally among this many environments."""

    count = 1


def make_entry(
    agent: str | type,
    suite: Suite,
    budget: str,
    settings: Mapping[str, Any] | None = None,
    name: str | None = None,
    device: str = "auto",
    where: Placement | None = None,
) -> Entry:
    """Its id is right for an empty folder; `reuse.settled` gives the one for a folder with runs."""
    suite.budget(budget)
    forget_changed()
    where = where or Placement()
    with Watch(suite.roots) as environment:
        public = describe(suite)
        objects = [suite.examine(task, environment).roots for task in suite.tasks if suite.roots]
    with Watch(suite.roots):  # what the trial happens to read is no part of the id
        try_tasks(suite)
    code = find_agent(agent, suite, action_kind(public))
    with Watch(roots := code.roots, own=code.packages) as watch:
        code = load_agent(code, suite)
        if roots:
            sources = [one.source for one in code.origins if isinstance(one, InFile)]
            objects.append(note_code(watch, "agent", code.classes(), sources).roots)
        entry = _plan(code, suite, budget, public, settings or {}, name, device, where)
    if not (roots := roots | suite.roots):
        return entry
    inputs = Inputs(watch.inputs().agent, environment.inputs().environment)
    inputs.agent["version of crlbench's agents"] = code.version
    known = [{k: x for k, x in inputs.side(side).items() if x[0] != UNEDITED} for side in SIDES]
    note_left(values := Values(objects))
    values.edited = edited(values)
    reserve_named([entry.settings, *(task.kwargs for task in suite.tasks.values())])
    roots.setdefault("agent", Path.cwd())
    return dataclasses.replace(
        entry, agent_code=digest(known), roots=roots, inputs=inputs, values=values
    )


def _plan(
    code: AgentCode,
    suite: Suite,
    budget: str,
    public: Spec,
    settings: Mapping[str, Any],
    name: str | None,
    device: str,
    where: Placement,
) -> Entry:
    cls = code.load()
    required = ["observe", "policy", *(["act"] if suite.goal == "control" else [])]
    if missing := [method for method in required if not callable(getattr(cls, method, None))]:
        reason = f"it has no {' or '.join(missing)} method"
        raise misfit(code.name, reason, suite, action_kind(public))
    label = code.name if name is None else name.strip()
    if not (label and label.isprintable() and len(label) <= MAX_LABEL):
        raise UsageError(f"A name needs 1 to {MAX_LABEL} printable characters, not {label[:40]!r}.")

    scope, own = f"{suite.preset_name}/{budget}", f"{suite.name}/{budget}"
    presets = resolve(cls, scope, {}, own)
    chosen = copy.deepcopy(resolve(cls, scope, settings, own))
    require_complete(cls, chosen)
    device, num_envs = _device(device, code, where), _num_envs(cls, chosen, suite, budget, label)
    entry = Entry(
        label=label,
        code=code,
        needs=needs_of(cls, chosen),
        settings=chosen,
        overrides={k: v for k, v in chosen.items() if k not in presets or presets[k] != v},
        suite=suite,
        budget=budget,
        public=dataclasses.replace(public, device=device, num_envs=num_envs),
        identifying=without_neutral(cls, chosen),
        agent_code=code.version,
    )
    here = dataclasses.replace(entry.public, device="cpu")  # so that this process takes no GPU
    _try_building(dataclasses.replace(entry, public=here), cls)
    return entry


def _asked_envs(cls: type, settings: Mapping[str, Any]) -> Any:
    """The agent's `num_envs`, which is a setting or a class attribute, or else None."""
    if "num_envs" in settings:
        return settings["num_envs"]
    found = (getattr(one, "num_envs", None) for one in (*getattr(cls, "method_classes", ()), cls))
    return next((x for x in found if not (x is None or inspect.isdatadescriptor(x))), None)


def _num_envs(cls: type, settings: Mapping[str, Any], suite: Suite, budget: str, label: str) -> int:
    """However many it is, a task has the same number of steps in all."""
    sizes = suite.budget(budget)
    if (asked := _asked_envs(cls, settings)) is None:
        return sizes.num_envs
    asks = f"{label} asks for num_envs = {asked!r}"
    if type(asked) is not int or not 1 <= asked <= MAX_ENVS:
        raise UsageError(f"{asks}, which must be a whole number from 1 to {MAX_ENVS:,}.")
    if sizes.episodes_per_task and asked > 1:
        raise UsageError(
            f"{asks}, but the tasks of {suite.name} last a number of episodes, so several "
            "environments would give it more steps than other agents have."
        )
    if asked > 1 and sizes.steps_per_task % asked:
        fitting = [n for n in range(1, MAX_ENVS + 1) if sizes.steps_per_task % n == 0]
        nearest = sorted(sorted(fitting, key=lambda n: abs(math.log(n / asked)))[:2])
        error = UnevenStepsError(
            f"{asks}, which does not divide the {sizes.steps_per_task:,} steps of a task. "
            f"Use {' or '.join(map(str, nearest))}."
        )
        error.count = asked
        raise error
    return asked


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


def _device(device: str, code: AgentCode, where: Placement) -> str:
    """ "auto" gives a user's PyTorch agent a GPU if there is one; ours and methods keep the CPU.

    With --gpus, it gives one to every agent that can use it.
    """
    if device not in ("auto", "cpu", "cuda") and not (
        device[:5] == "cuda:" and device[5:].isdigit()
    ):
        raise unknown("device", device, ["auto", "cpu", "cuda"])
    device = "cuda" if device == "auto" and where.gpus else device
    if device == "cpu" or (device == "auto" and (code.is_method or not code.uses_torch)):
        return "cpu"
    if where.executor == "local":
        import torch

        if device == "auto":
            return "cuda" if torch.cuda.is_available() else "cpu"
        if int(device[5:] or 0) >= torch.cuda.device_count():
            raise UsageError(f"PyTorch finds no GPU for --device {device}. Use --device cpu.")
    elif device == "auto":  # this machine's GPUs say nothing of a cluster's
        return "cpu"
    return device if code.can_use_gpu else "cpu"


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
