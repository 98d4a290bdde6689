"""Carrying a run from its start, or its checkpoint, to its stored results."""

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

from ..core.errors import UsageError
from ..core.inputs import listed
from ..core.randomness import deterministic, global_state, isolated, restore_globals
from ..core.run import Run
from ..core.watching import Watch
from ..results import store
from ..training.loop import Life
from . import ledger, stopping
from .checkpoint import CannotResumeError, Checkpoint
from .events import Stream
from .keeping import CannotKeepError, Keeper
from .run_record import record
from .shipping import Parcel

REPORT_SECONDS = 0.5
CHECKPOINT_SECONDS = 60  # inside a task, at the least
CHECKPOINT_SHARE = 0.005  # of a run's time; twice this with the boundaries'


@dataclass(frozen=True)
class Job:
    run: Run
    out: Path
    checkpoint_every: float | None = None  # seconds, whatever that costs
    stop_after: float = math.inf  # seconds
    parcel: Parcel | None = None
    keeper: Keeper | None = None
    tensorboard: Path | None = None

    def is_done(self) -> bool:
        """A stored run is lived again if its agent is wanted, and was not kept."""
        return self.run.path(self.out).exists() and not (self.keeper and self.keeper.lacks())

    def with_parcel(self, parcel: Parcel) -> "Job":
        run = dataclasses.replace(self.run, entry=parcel.entry)
        return dataclasses.replace(self, run=run, parcel=parcel)


def packed(jobs: Sequence[Job]) -> list[Job]:
    """The jobs, each with the user's code that it needs."""
    entries = {job.run.entry.id: job.run.entry for job in jobs}
    parcels = {key: Parcel.of(entry) for key, entry in entries.items()}
    return [job.with_parcel(parcels[job.run.entry.id]) for job in jobs]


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
    blameless: bool = False  # it was the cluster or the disk that failed, and not the run


SAVING = Notice("is being saved, before it stops")
Event = Progress | Notice | Outcome
Report = Callable[[str, Event], None]  # with the run's id
Say = Callable[[str], None]


def execute(job: Job, report: Report) -> None:
    """Whatever happens, the job's run gets one Outcome."""
    # Standard output is for results, so whatever the agent prints goes to standard error.
    with contextlib.ExitStack() as stack, contextlib.redirect_stdout(sys.stderr):
        try:
            outcome = _claim(job, stack) or _attempt(job, report, stack)
        except (Exception, SystemExit):
            outcome = _failure("at its start")
        if outcome.kind == "failed":
            ledger.note_failure(job.out, job.run, outcome.text)
        report(job.run.id, outcome)


def _claim(job: Job, stack: contextlib.ExitStack) -> Outcome | None:
    """Lock the run. Gives an outcome if there is then nothing to do."""
    run, out = job.run, job.out
    lock = ledger.lock(out, run.id)
    if not ledger.take(lock):
        return Outcome("busy")
    stack.callback(lock.release)
    if job.is_done():
        ledger.forget(out, run)
        return Outcome("done", "done by another command")
    ledger.failure_path(out, run.id).unlink(missing_ok=True)
    return None


def _attempt(job: Job, report: Report, stack: contextlib.ExitStack) -> Outcome:
    entry, ignored = job.run.entry, []
    if job.parcel:  # its copies stand for the files that were planned with
        ignored.append(Path(stack.enter_context(tempfile.TemporaryDirectory())))
    watch = stack.enter_context(Watch(entry.roots, ignored, entry.code.packages))
    entry = job.parcel.open(ignored[-1]) if job.parcel else entry
    entry.suite.find_modules()  # a checkpoint may name them
    entry.suite.require_same_data()
    agent_class = entry.code.load()
    entry.values.restore()
    watch.note_named("agent", entry.settings)
    watch.note_named("environment", [(x.kwargs, x.attributes) for x in entry.suite.tasks.values()])
    return _Attempt(dataclasses.replace(job.run, entry=entry), job, report, watch).make(agent_class)


def _failure(where: str) -> Outcome:
    if isinstance(error := sys.exception(), UsageError):
        return Outcome("failed", f"failed {where}: {error}")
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
    def __init__(self, run: Run, job: Job, report: Report, watch: Watch) -> None:
        self.run, self.job, self.report, self.watch = run, job, report, watch
        self.checkpoint = Checkpoint(run, job.out)
        self.state: _State | None = None
        self.saved_at, self.cost = time.monotonic(), 0.0  # of the last checkpoint
        self.tried_inside = self.refused = False  # likewise
        self.said: set[str] = set()
        self.stream: Stream | None = None
        self.streaming = job.tensorboard is not None
        self.unkept: CannotKeepError | None = None

    def make(self, agent_class: type) -> Outcome:
        try:
            with (
                deterministic(self.run.entry.public.device),
                one_thread(),
                isolated(self.run.stream("globals")),
                contextlib.ExitStack() as stack,
            ):
                stack.callback(self._close)
                finished = not stopping.requested() and self._live(agent_class)
                outcome = self._store() if finished else Outcome("stopped")
        except stopping.Overdue:
            late = f"reached no pause within {stopping.PATIENCE:g} s of SIGTERM"
            self._say(f"{late}, and will go on from its last checkpoint")
            outcome = Outcome("stopped")
        except (Exception, SystemExit):
            outcome = _failure(self._where())
        long, self.state = self.state and self.state.seconds > 10, None
        if long:
            gc.collect()  # else an agent in a reference cycle holds its memory into the next run
        return outcome

    def _close(self) -> None:
        """An error here must not hide the run's own, nor fail a run that is stored."""
        try:
            with contextlib.ExitStack() as stack:
                if self.stream:
                    stack.callback(self.stream.close)
                if self.state:
                    with stopping.interruptible():
                        self.state.life.close()
        except Exception as error:
            self._say(f"raised {error!r} while it was being closed")

    def _where(self) -> str:
        if self.state is None:
            return "at its start"
        life, tasks = self.state.life, self.run.tasks
        task = tasks[min(life.position, len(tasks) - 1)]
        return f"at step {life.steps:,} (position {life.position}, {task})"

    def _say(self, text: str) -> None:
        if text not in self.said:
            self.said.add(text)
            self.report(self.run.id, Notice(text))

    def _resume(self) -> _State | None:
        with isolated():  # a replay that fails must not have moved the global generators
            saved = self.checkpoint.load(lambda why: self._say(f"goes further back, because {why}"))
        if saved is None:
            return None
        state, generators, noted = saved
        if self.job.keeper and self.job.keeper.lacks(before=state.life.position):
            self._say("starts again, because the agents of its earlier tasks were not kept")
            return None
        if changed := self.watch.go_on_from(noted, self.run.entry.inputs):
            self._say(f"starts again, because {listed(changed)} changed")
            return None
        restore_globals(generators)
        self._say(f"resumes at position {state.life.position}, step {state.life.steps:,}")
        return state

    def _live(self, agent_class: type) -> bool:
        """To the end, or until asked to stop."""
        with stopping.interruptible():
            state = self.state = self._resume() or _State(Life(self.run, agent_class))
        life, deadline = state.life, time.monotonic() + self.job.stop_after
        if self.job.keeper and not life.steps:
            self.job.keeper.require_possible(life.agent)
        while True:
            progress = Progress(life.progress, life.position, life.steps, life.recorder.recent)
            self.report(self.run.id, progress)
            wall, cpu = time.perf_counter(), time.process_time()
            with stopping.interruptible():
                life.advance(min(REPORT_SECONDS, self.job.checkpoint_every or math.inf))
            state.seconds += time.perf_counter() - wall
            state.cpu_seconds += time.process_time() - cpu
            self._pass_on(life)
            if life.finished:
                return True
            if stopping.requested():
                self.report(self.run.id, SAVING)
                self._save(state)
                return False
            overdue = time.monotonic() > deadline
            due = self._is_due(life.between_tasks) or (overdue and not self.refused)
            if due and self._save(state) and overdue:  # what cannot be saved must go on
                return False

    def _pass_on(self, life: Life) -> None:
        """To TensorBoard and to the kept files. If either fails, the run still goes on."""
        if self.streaming and self.job.tensorboard:
            try:
                with isolated():
                    self.stream = self.stream or Stream(self.run, self.job.tensorboard)
                    self.stream.update(life.recorder.tables, life.finished)
            except OSError as error:
                self.streaming = False
                self._say(f"no longer writes for TensorBoard ({error})")
        if self.job.keeper and life.between_tasks:
            try:
                self.job.keeper.save(life.position - 1, life.agent)
            except CannotKeepError as error:
                self.unkept = error

    def _is_due(self, between_tasks: bool) -> bool:
        """A boundary's checkpoint is what a later one falls back on, so it must not lag far."""
        wait = max(self.cost / CHECKPOINT_SHARE, 0 if between_tasks else CHECKPOINT_SECONDS)
        late = time.monotonic() - self.saved_at >= (self.job.checkpoint_every or wait)
        return late or (between_tasks and self.tried_inside)

    def _save(self, state: _State) -> bool:
        start, between_tasks = time.monotonic(), state.life.between_tasks
        self.tried_inside, self.refused = not between_tasks, True
        if getattr(state.life.agent, "resumes", True) is False:
            if stopping.requested():
                self._say("will start again, because an agent that owns its loop cannot be saved")
            return False
        try:
            if between_tasks or self.checkpoint.loads_inside:
                self.checkpoint.save((state, global_state(), self.watch.noted()), between_tasks)
                self.refused = False
        except CannotResumeError as error:
            where = "" if between_tasks else " inside a task"
            self._say(f"cannot resume{where} if interrupted, because {error}")
        self.saved_at = time.monotonic()
        self.cost = self.saved_at - start
        return not self.refused

    def _store(self) -> Outcome:
        assert self.state is not None
        state, path = self.state, self.run.path(self.job.out)
        inputs = self.watch.inputs(self.run.entry.inputs)
        table = store.as_table([record(state.life, state.seconds, state.cpu_seconds, inputs)])
        try:
            for partial in path.parent.glob(f".{path.name}.*"):
                partial.unlink()
            if not (self.job.keeper and path.exists()):
                store.write(table, path)
            elif store.measurements(table) != store.measurements(store.read(path)):
                self._say("did not repeat, so its kept agent is not the one that was scored")
        except OSError as error:
            text = f"cannot be stored ({error}). Make room, and repeat the command."
            return Outcome("failed", text, blameless=True)
        ledger.forget(self.job.out, self.run)
        self.checkpoint.remove()
        if self.unkept:
            return Outcome("failed", f"is stored, but not its agent. {self.unkept}")
        return Outcome("done", f"done in {state.seconds:.1f} s")
