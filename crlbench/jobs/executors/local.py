"""Runs side by side, on local processes that last for many runs and end with their parent.

multiprocessing would import the caller's script again in each worker, and its pools lose every
run when one process dies. These workers speak pickles over their standard streams.
"""

import contextlib
import faulthandler
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from time import monotonic, sleep
from typing import IO, Any

import cloudpickle

from .. import ledger, stopping, watchdog
from ..execution import SAVING, Event, Job, Outcome, Report, execute

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
POLL_SECONDS = 0.2
Events = queue.Queue[tuple["_Worker", tuple[str, Event] | None]]  # None when the worker has ended


def run_jobs(jobs: Sequence[Job], count: int, report: Report, watch: bool = False) -> None:
    """Do the jobs, `count` at a time. Runs that another command holds wait until it lets go.

    `watch` is for where no scheduler would report this process's crash, or end it if it hung.
    """
    while jobs and not stopping.requested():
        held = _round(jobs, count, report, watch)
        jobs = [job for job in jobs if job.run.id in held]
        while jobs and all(ledger.is_held(jobs[0].out, run_id) for run_id in held):
            if stopping.requested():
                return
            sleep(POLL_SECONDS)


def _round(jobs: Sequence[Job], count: int, report: Report, watch: bool) -> set[str]:
    """Give the ids of the runs that were busy."""
    held = set()

    def note(run_id: str, event: Event) -> None:
        if event == Outcome("busy"):
            held.add(run_id)
        report(run_id, event)

    if min(count, len(jobs)) > 1:
        on_workers(jobs, count, note)
    else:
        _in_this_process(jobs, note, watch)
    return held


def _in_this_process(jobs: Sequence[Job], report: Report, watch: bool) -> None:
    """Here a debugger can reach the agent. A run that crashed goes last, to block no other."""

    def crashed_at(job: Job) -> float:
        with contextlib.suppress(OSError):
            path = ledger.failure_path(job.out, job.run.id)
            if watchdog.DIED.encode() in path.read_bytes():
                return path.stat().st_mtime
        return 0

    def note(run_id: str, event: Event) -> None:
        if event == SAVING or isinstance(event, Outcome):
            tell()
        report(run_id, event)

    unwatched = contextlib.nullcontext(lambda *run: None)
    with watchdog.watched(stopping.PATIENCE) if watch else unwatched as tell:
        for job in sorted(jobs, key=crashed_at):
            if not stopping.requested():
                tell(job.run, ledger.failure_path(job.out, job.run.id))
                execute(job, note)


def on_workers(
    jobs: Sequence[Job], count: int, report: Report, abandoned: Callable[[], bool] = bool
) -> None:
    """A request to stop is passed on to the workers. Once `abandoned()`, they are killed."""
    waiting, events = deque(jobs), Events()
    busy: dict[_Worker, Job] = {}
    idle: list[_Worker] = []
    gpus = _gpus() if count > 1 and any(map(_takes_any_gpu, jobs)) else [None]
    with contextlib.ExitStack() as stack:
        while (waiting or busy) and not abandoned():
            if stopping.requested():
                waiting.clear()
                for worker in busy:
                    worker.stop()
            while waiting and len(busy) < count:
                gpu = min(gpus, key=[worker.gpu for worker in busy].count)
                worker = idle.pop() if idle else stack.enter_context(_Worker(events, gpu))
                busy[worker] = waiting.popleft()
                worker.send(busy[worker])
            try:
                worker, message = events.get(timeout=POLL_SECONDS)
            except queue.Empty:
                continue
            if message is None and worker in idle:
                idle.remove(worker)
            elif message is None:
                _bury(worker, busy.pop(worker), report)
            else:
                worker.saving = message[1] == SAVING or worker.saving
                report(*message)
                if isinstance(message[1], Outcome):
                    del busy[worker]
                    idle.append(worker)


def _takes_any_gpu(job: Job) -> bool:
    return job.run.entry.public.device == "cuda"


def _gpus() -> Sequence[str | None]:
    """The visible GPUs, as CUDA_VISIBLE_DEVICES names them."""
    import torch

    count, named = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return (named.split(",")[:count] if named else [str(i) for i in range(count)]) or [None]


def _bury(worker: "_Worker", job: Job, report: Report) -> None:
    status = worker.process.wait()
    text = f"{watchdog.DIED} ({signal.strsignal(-status) if status < 0 else f'status {status}'})."
    if not stopping.requested():
        ledger.note_failure(job.out, job.run, text)
    report(job.run.id, Outcome("stopped") if stopping.requested() else Outcome("failed", text))


class _Worker:
    def __init__(self, events: Events, gpu: str | None) -> None:
        """It sees only its own GPU, as number 0, so a checkpoint can go on in any worker."""
        self.gpu, seen = gpu, {} if gpu is None else {"CUDA_VISIBLE_DEVICES": gpu}
        path = [folder or str(Path.cwd()) for folder in sys.path]
        start = f"import sys; sys.path[:] = {path!r}; from {__name__} import serve; serve()"
        self.process = subprocess.Popen(
            [sys.executable, "-c", start],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | dict.fromkeys(THREAD_VARIABLES, "1") | seen,
            start_new_session=True,  # Ctrl-C reaches only the parent, which ends its workers
        )
        self.reader = threading.Thread(target=self._listen, args=(events,), daemon=True)
        self.reader.start()
        self.saving, self.deadline = False, 0.0

    def stop(self) -> None:
        """Called until it has stopped. One that hangs in compiled code has to be killed."""
        self.deadline = self.deadline or monotonic() + stopping.PATIENCE + watchdog.LAST_SECONDS
        if self.saving or monotonic() < self.deadline:
            self.process.terminate()
        elif self.process.returncode is None:
            _kill_with_children(self.process.pid)

    def _listen(self, events: Events) -> None:
        assert self.process.stdout is not None
        _receive(self.process.stdout, lambda event: events.put((self, event)))
        events.put((self, None))

    def send(self, job: Job) -> None:
        assert self.process.stdin is not None
        with contextlib.suppress(BrokenPipeError):  # its reader reports the death
            _send(self.process.stdin, cloudpickle.dumps(job))

    def __enter__(self) -> "_Worker":
        return self

    def __exit__(self, *_: object) -> None:
        if self.process.returncode is None:
            _kill_with_children(self.process.pid)
        self.reader.join(timeout=1)
        with contextlib.suppress(BrokenPipeError):
            self.process.__exit__(None, None, None)


def _kill_with_children(pid: int) -> None:
    """A worker leads a process group, which also holds whatever its agent has started."""
    with contextlib.suppress(ProcessLookupError):
        if sys.platform == "win32":
            os.kill(pid, signal.SIGTERM)
        else:
            os.killpg(pid, signal.SIGKILL)


def _send(stream: IO[bytes], message: Any) -> None:
    pickle.dump(message, stream)
    stream.flush()


def _receive(stream: IO[bytes], deliver: Callable[[Any], None]) -> None:
    with contextlib.suppress(EOFError, pickle.UnpicklingError):
        while True:
            deliver(pickle.load(stream))


def serve() -> None:
    """A worker's whole life."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # so that nothing which an agent prints can enter the replies
    faulthandler.enable(all_threads=False)
    jobs: queue.Queue[bytes] = queue.Queue()

    def listen() -> None:
        _receive(requests, jobs.put)
        _kill_with_children(os.getpid())  # the parent is gone, perhaps by kill -9

    threading.Thread(target=listen, daemon=True).start()
    with stopping.on_signals(signal.SIGTERM):
        while True:
            execute(pickle.loads(jobs.get()), lambda *message: _send(replies, message))
