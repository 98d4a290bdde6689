"""Runs on a Dask cluster, whose workers need share no disk with the command.

A job goes out for a while, and comes back as results or as a checkpoint, which goes out again. So
a dead worker or an ended command loses one such trip at the most.
"""

import pickle
import tempfile
import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cloudpickle
import distributed

from .. import checkpoint, ledger, stopping
from ..errors import UsageError
from ..execution import Event, Job, Outcome, Progress, Report
from ..files import digest, replacing
from . import Placement, Say, local

TRIP_SECONDS = 1200
CONNECT_SECONDS = 10


@dataclass(frozen=True)
class _Return:
    events: list[tuple[str, Event]]
    results: dict[str, bytes]  # by run id
    checkpoints: dict[str, bytes]  # by file name


def run_jobs(jobs: Sequence[Job], where: Placement, report: Report, say: Say) -> None:
    try:
        client = distributed.Client(where.address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UsageError(f"No Dask scheduler answers at {where.address}: {error}") from None
    with client:
        workers = len(client.nthreads())
        say(f"Dask has {workers} workers{'' if workers else ', so the runs wait for some'}.")
        waiting, away = list(jobs)[::-1], dict[Any, Job]()
        while (waiting or away) and not stopping.requested():
            while waiting and len(away) < (where.jobs or len(jobs)):
                job = waiting.pop()
                away[_send(client, job)] = job
            time.sleep(local.POLL_SECONDS)
            for future in [future for future in away if future.done()]:
                job = away.pop(future)
                if (left := _receive(future, job, report)).runs:
                    waiting.append(left)


def _send(client: distributed.Client, job: Job) -> Any:
    for run in job.runs:
        ledger.failure_path(job.out, run.id).unlink(missing_ok=True)
    saved = {path.name: path.read_bytes() for path in checkpoint.files_of(job.runs, job.out)}
    trip = replace(job, stop_after=job.checkpoint_every or TRIP_SECONDS)
    # Two commands that ask for the same trip get one task, since Dask knows tasks by their keys.
    state = [content[: checkpoint.DIGEST_BYTES].hex() for content in saved.values()]
    key = f"crlbench-{digest([run.id for run in job.runs], job.runs[0].entry.public.device, state)}"
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(_Trip(cloudpickle.dumps(trip), saved, key), key=key)


def _receive(future: Any, job: Job, report: Report) -> Job:
    """Store what came back, and give what is left of the job."""
    runs = {run.id: run for run in job.runs}
    try:
        back: _Return = future.result()
        for run_id, content in back.results.items():
            with replacing(runs[run_id].path(job.out)) as file:
                file.write(content)
            ledger.forget(job.out, runs[run_id])
        for name, content in back.checkpoints.items():
            with replacing(job.out / checkpoint.FOLDER / Path(name).name) as file:
                file.write(content)
        events = back.events
        for path in checkpoint.files_of(job.runs, job.out):
            if path.name not in back.checkpoints:
                path.unlink(missing_ok=True)
    except Exception as error:
        failure = Outcome("failed", f"failed on Dask: {type(error).__name__}: {error}", True)
        events = [(run_id, failure) for run_id in runs]
    finally:
        future.release()
    for run_id, event in events:
        if isinstance(event, Outcome) and event.kind == "failed":
            ledger.note_failure(job.out, runs[run_id], event.text)
        report(run_id, event)
    stopped = {run_id for run_id, event in events if event == Outcome("stopped")}
    return replace(job, runs=[run for run in job.runs if run.id in stopped])


@dataclass(frozen=True, repr=False)
class _Trip:
    """Called on a worker's thread. A run needs the global generators, so it gets a process."""

    job: bytes
    checkpoints: dict[str, bytes]
    key: str

    def __call__(self) -> _Return:
        worker = distributed.get_worker()
        events: list[tuple[str, Event]] = []

        def keep(run_id: str, event: Event) -> None:
            if not isinstance(event, Progress):
                events.append((run_id, event))

        def abandoned() -> bool:
            """Dask cannot interrupt a thread, and only marks a task that nobody wants any more."""
            return getattr(worker.state.tasks.get(self.key), "state", "cancelled") == "cancelled"

        with tempfile.TemporaryDirectory(dir=worker.local_directory) as scratch:
            job: Job = replace(pickle.loads(self.job), out=Path(scratch))
            (job.out / checkpoint.FOLDER).mkdir()
            for name, content in self.checkpoints.items():
                (job.out / checkpoint.FOLDER / name).write_bytes(content)
            local.on_workers([job], 1, keep, abandoned)
            if not {run.id for run in job.runs} <= {i for i, e in events if isinstance(e, Outcome)}:
                raise distributed.Reschedule  # another command may have asked for it since
            paths = {run.id: run.path(job.out) for run in job.runs}
            results = {run_id: path.read_bytes() for run_id, path in paths.items() if path.exists()}
            return _Return(
                events,
                results,
                {p.name: p.read_bytes() for p in checkpoint.files_of(job.runs, job.out)},
            )
