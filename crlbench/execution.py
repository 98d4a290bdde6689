"""Carrying one run from its start, or its checkpoint, to its record."""

import contextlib
import functools
import json
import numbers
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from . import __version__
from .checkpoint import CannotResumeError, Checkpoint
from .loop import Life
from .randomness import global_state, isolated, restore_globals
from .run import Run
from .store import FORMAT_VERSION

REPORT_SECONDS = 0.5
ENVIRONMENTS = ("minatar", "minigrid", "metaworld", "mujoco", "ale-py", "craftax", "jax")


@dataclass(frozen=True)
class Progress:
    fraction: float
    position: int
    steps: int
    score: float | None


@dataclass(frozen=True)
class Notice:
    text: str


@dataclass(frozen=True)
class Failure:
    text: str


Record = dict[str, Any]
Report = Callable[[Progress | Notice], None]


@dataclass
class _State:
    life: Life
    seconds: float = 0.0
    cpu_seconds: float = 0.0


def execute(run: Run, out: Path, report: Report) -> Record | Failure:
    state = None
    try:
        # Standard output is for results, so whatever the agent prints goes to standard error.
        with contextlib.redirect_stdout(sys.stderr):
            agent_class = run.entry.code.load()
            with one_thread(), isolated(run.stream("globals")):
                checkpoint = Checkpoint(run, out)
                state = _resume(checkpoint, report) or _State(Life([run], agent_class))
                _live(state, checkpoint, report)
        return _record(run, state)
    except (Exception, SystemExit):
        where = "at its start"
        if state is not None:
            life = state.life
            task = run.tasks[min(life.position, len(run.tasks) - 1)]
            where = f"at step {life.steps:,} (position {life.position}, {task})"
        return Failure(f"failed {where}:\n{traceback.format_exc().rstrip()}")


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """Sums depend on the number of threads, so every run has one, whatever --jobs is."""
    with contextlib.ExitStack() as stack:
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        stack.enter_context(threadpool_limits(1))
        yield


def _resume(checkpoint: Checkpoint, report: Report) -> _State | None:
    try:
        saved = checkpoint.load()
    except CannotResumeError as error:
        report(Notice(f"starts again, because {error}"))
        return None
    if saved is None:
        return None
    state, generators = saved
    restore_globals(generators)
    report(Notice(f"resumes at position {state.life.position}"))
    return state


def _live(state: _State, checkpoint: Checkpoint, report: Report) -> None:
    life, can_resume = state.life, True
    while not life.finished:
        report(Progress(life.progress, life.position, life.steps, life.recorders[0].recent))
        wall, cpu = time.perf_counter(), time.process_time()
        life.advance(REPORT_SECONDS)
        state.seconds += time.perf_counter() - wall
        state.cpu_seconds += time.process_time() - cpu
        if can_resume and life.between_tasks and not life.finished:
            try:
                checkpoint.save((state, global_state()))
            except CannotResumeError as error:
                report(Notice(f"cannot resume if interrupted, because {error}"))
                can_resume = False


def _record(run: Run, state: _State) -> Record:
    entry, life = run.entry, state.life

    def count(name: str) -> int | None:
        value = getattr(life.agent, name, None)
        return int(value) if isinstance(value, numbers.Integral) else None

    return {
        "format_version": FORMAT_VERSION,
        "run_id": run.id,
        "entry_id": entry.id,
        "agent": entry.label,
        "agent_source": entry.code.given,
        "agent_class": entry.code.class_name,
        "agent_code": entry.code.version,
        "needs": entry.needs,
        "settings": json.dumps(entry.settings, sort_keys=True),
        "overrides": json.dumps(entry.overrides, sort_keys=True),
        "tuning": json.dumps(entry.tuning, sort_keys=True),
        "suite": entry.suite.name,
        "suite_version": entry.suite.version,
        "suite_hash": entry.suite.fingerprint(entry.budget),
        "budget": entry.budget,
        "official": entry.official,
        "unit": life.budget.unit,
        "task_length": life.budget.length,
        "sequence": run.sequence,
        "seed": run.seed,
        "tasks": run.tasks,
        "steps": life.steps,
        "seconds": state.seconds,
        "cpu_seconds": state.cpu_seconds,
        "updates": count("updates"),
        "parameters": count("parameter_count"),
        "memory": _peak_memory(),
        "device": entry.public.device,
        "versions": _versions(),
        **life.recorders[0].tables,
    }


def _peak_memory() -> int | None:
    """The most bytes that this process has held, in this run or an earlier one."""
    if sys.platform == "win32":
        return None
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


@functools.cache
def _versions() -> str:
    versions = {"python": sys.version.split()[0], "crlbench": __version__}
    for package in ("numpy", "gymnasium", "numba", "torch", *ENVIRONMENTS):
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return json.dumps(versions)
