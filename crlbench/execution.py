"""Carrying a job's runs from their start, or their checkpoint, to their stored results."""

import contextlib
import dataclasses
import gc
import math
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from threadpoolctl import threadpool_limits

from . import cohorts, ledger, stopping, store
from .checkpoint import CannotResumeError, Checkpoint
from .loop import Life
from .parcel import Parcel
from .randomness import global_state, isolated, restore_globals
from .run import Run
from .run_record import record

REPORT_SECONDS = 0.5
CHECKPOINT_SECONDS = 60  # inside a task, at the least
CHECKPOINT_SHARE = 0.01  # of a run's time, at the most


@dataclass(frozen=True)
class Job:
    """One run, or runs of one entry that may live as cohorts."""

    runs: Sequence[Run]
    out: Path
    checkpoint_every: float | None = None  # seconds, whatever that costs
    stop_after: float = math.inf  # seconds
    parcel: Parcel | None = None

    def packed(self) -> "Job":
        parcel = Parcel.of(self.runs[0].entry)
        runs = [dataclasses.replace(run, entry=parcel.entry) for run in self.runs]
        return dataclasses.replace(self, runs=runs, parcel=parcel)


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
class Outcome:
    """A run's last event. A "busy" one is in another command's hands; a "stopped" one is saved."""

    kind: Literal["done", "failed", "busy", "stopped"]
    text: str = ""


Event = Progress | Notice | Outcome
Report = Callable[[str, Event], None]  # with the run's id


def execute(job: Job, report: Report) -> None:
    """Whatever happens, each of the job's runs gets one Outcome."""
    open_runs = {run.id: run for run in job.runs}

    def tell(run_id: str, event: Event) -> None:
        if isinstance(event, Outcome):
            run = open_runs.pop(run_id)
            if event.kind == "failed":
                ledger.note_failure(job.out, run, event.text)
        report(run_id, event)

    # Standard output is for results, so whatever the agent prints goes to standard error.
    with contextlib.ExitStack() as stack, contextlib.redirect_stdout(sys.stderr):
        try:
            runs = [run for run in job.runs if _claim(run, job.out, stack, tell)]
            if runs and job.parcel:
                entry = job.parcel.open(Path(stack.enter_context(tempfile.TemporaryDirectory())))
                runs = [dataclasses.replace(run, entry=entry) for run in runs]
            if runs:
                agent_class = runs[0].entry.code.load()
                size = cohorts.size_that_fits(runs[0], agent_class) if len(runs) > 1 else 1
                deadline = time.monotonic() + job.stop_after
                for cohort in cohorts.form(runs, job.out, size):
                    _Attempt(cohort, job, tell).make(agent_class, deadline)
        except (Exception, SystemExit):
            for run_id in list(open_runs):
                tell(run_id, _failure("at its start"))


def _claim(run: Run, out: Path, stack: contextlib.ExitStack, report: Report) -> bool:
    lock = ledger.lock(out, run.id)
    if not ledger.take(lock):
        report(run.id, Outcome("busy"))
        return False
    stack.callback(lock.release)
    if run.path(out).exists():
        ledger.forget(out, run)
        report(run.id, Outcome("done", "done by another command"))
        return False
    ledger.failure_path(out, run.id).unlink(missing_ok=True)
    return True


def _failure(where: str) -> Outcome:
    return Outcome("failed", f"failed {where}:\n{traceback.format_exc().rstrip()}")


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """Sums depend on the number of threads, so every run has one, whatever --jobs is."""
    with contextlib.ExitStack() as stack:
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        stack.enter_context(threadpool_limits(1))
        yield


@dataclass
class _State:
    life: Life
    seconds: float = 0.0
    cpu_seconds: float = 0.0


class _Attempt:
    """At one run, or one cohort."""

    def __init__(self, runs: Sequence[Run], job: Job, report: Report) -> None:
        self.runs, self.job, self.report = runs, job, report
        self.checkpoint = Checkpoint(runs, job.out)
        self.state: _State | None = None
        self.saved_at, self.cost = time.monotonic(), 0.0  # of the last checkpoint
        self.said: set[str] = set()

    def make(self, agent_class: type, deadline: float) -> None:
        try:
            with one_thread(), isolated(self.runs[0].stream("globals")):
                finished = not stopping.requested() and self._live(agent_class, deadline)
            outcomes = self._store() if finished else [Outcome("stopped")] * len(self.runs)
        except (Exception, SystemExit):
            outcomes = [_failure(self._where())] * len(self.runs)
        long, self.state = self.state and self.state.seconds > 10, None
        if long:
            gc.collect()  # else an agent in a reference cycle holds its memory into the next run
        for run, outcome in zip(self.runs, outcomes, strict=True):
            self.report(run.id, outcome)

    def _where(self) -> str:
        if self.state is None:
            return "at its start"
        life, tasks = self.state.life, self.runs[0].tasks
        task = f", {tasks[min(life.position, len(tasks) - 1)]}" if len(self.runs) == 1 else ""
        return f"at step {life.steps:,} (position {life.position}{task})"

    def _say(self, text: str) -> None:
        if text not in self.said:
            self.said.add(text)
            self.report(self.runs[0].id, Notice(text))

    def _resume(self) -> _State | None:
        saved = self.checkpoint.load(lambda why: self._say(f"goes further back, because {why}"))
        if saved is None:
            return None
        state, generators = saved
        restore_globals(generators)
        self._say(f"resumes at position {state.life.position}, step {state.life.steps:,}")
        return state

    def _live(self, agent_class: type, deadline: float) -> bool:
        """To the end, or until asked to stop."""
        state = self.state = self._resume() or _State(Life(self.runs, agent_class))
        life, every = state.life, self.job.checkpoint_every
        while True:
            progress = Progress(life.progress, life.position, life.steps, life.recorders[0].recent)
            self.report(self.runs[0].id, progress)
            wall, cpu = time.perf_counter(), time.process_time()
            life.advance(min(REPORT_SECONDS, every or math.inf))
            state.seconds += time.perf_counter() - wall
            state.cpu_seconds += time.process_time() - cpu
            if life.finished:
                return True
            wait = max(
                self.cost / CHECKPOINT_SHARE, 0 if life.between_tasks else CHECKPOINT_SECONDS
            )
            if stopping.requested():
                self._save(state)
                return False
            if time.monotonic() > deadline:
                if self._save(state):
                    return False
                deadline = math.inf  # what cannot be saved must go on
            elif time.monotonic() - self.saved_at >= (every or wait):
                self._save(state)

    def _save(self, state: _State) -> bool:
        start = time.monotonic()
        try:
            self.checkpoint.save((state, global_state()), state.life.between_tasks)
            return True
        except CannotResumeError as error:
            self._say(f"cannot resume from here if interrupted, because {error}")
            return False
        finally:
            self.saved_at = time.monotonic()
            self.cost = self.saved_at - start

    def _store(self) -> list[Outcome]:
        assert self.state is not None
        state, out, outcomes = self.state, self.job.out, []
        life = state.life
        failures = life.agent.failures if len(self.runs) > 1 else {}
        for row, run in enumerate(self.runs):
            if row in failures:
                outcomes.append(Outcome("failed", f"failed {failures[row]}"))
                continue
            table = store.as_table([record(life, row, state.seconds, state.cpu_seconds)])
            path = run.path(out)
            try:
                for partial in path.parent.glob(f".{path.name}.*"):
                    partial.unlink()
                store.write(table, path)
            except OSError as error:
                text = f"cannot be stored ({error}). Make room, and repeat the command."
                return outcomes + [Outcome("failed", text)] * (len(self.runs) - row)
            ledger.forget(out, run)
            outcomes.append(Outcome("done", f"done in {state.seconds:.1f} s"))
        self.checkpoint.remove()
        return outcomes
