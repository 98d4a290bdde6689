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

from ...core.errors import UsageError
from ...core.files import digest, replacing
from .. import checkpoint, ledger, stopping
from ..execution import Event, Job, Outcome, Progress, Report, Say
from ..placement import Placement
from . import local

TRIP_SECONDS = 1200
CONNECT_SECONDS = 10


@dataclass(frozen=True)
class _Return:
    events: list[Event]
    results: bytes | None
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
                if _receive(future, job, report):
                    waiting.append(job)


def _send(client: distributed.Client, job: Job) -> Any:
    ledger.failure_path(job.out, job.run.id).unlink(missing_ok=True)
    saved = {path.name: path.read_bytes() for path in checkpoint.files_of(job.run, job.out)}
    trip = replace(job, stop_after=job.checkpoint_every or TRIP_SECONDS)
    # Two commands that ask for the same trip get one task, since Dask knows tasks by their keys.
    state = [content[: checkpoint.DIGEST_BYTES].hex() for content in saved.values()]
    extras = job.keeper and job.keeper.paths, job.tensorboard
    key = f"crlbench-{digest(job.run.id, job.run.entry.public.device, state, extras)}"
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(_Trip(cloudpickle.dumps(trip), saved, key), key=key)


def _receive(future: Any, job: Job, report: Report) -> bool:
    """Store what came back, and say whether the job must go out again."""
    run = job.run
    try:
        back: _Return = future.result()
        if back.results:
            with replacing(run.path(job.out)) as file:
                file.write(back.results)
            ledger.forget(job.out, run)
        for name, content in back.checkpoints.items():
            with replacing(job.out / checkpoint.FOLDER / Path(name).name) as file:
                file.write(content)
        events = back.events
        for path in checkpoint.files_of(job.run, job.out):
            if path.name not in back.checkpoints:
                path.unlink(missing_ok=True)
    except Exception as error:
        events = [Outcome("failed", f"failed on Dask: {type(error).__name__}: {error}", True)]
    finally:
        future.release()
    for event in events:
        if isinstance(event, Outcome) and event.kind == "failed":
            ledger.note_failure(job.out, run, event.text)
        report(run.id, event)
    return Outcome("stopped") in events


@dataclass(frozen=True, repr=False)
class _Trip:
    """Called on a worker's thread. A run needs the global generators, so it gets a process."""

    job: bytes
    checkpoints: dict[str, bytes]
    key: str

    def __call__(self) -> _Return:
        worker = distributed.get_worker()
        events: list[Event] = []

        def keep(run_id: str, event: Event) -> None:
            if not isinstance(event, Progress):
                events.append(event)

        def abandoned() -> bool:
            """Dask cannot interrupt a thread, and only marks a task that nobody wants any more."""
            return getattr(worker.state.tasks.get(self.key), "state", "cancelled") == "cancelled"

        with tempfile.TemporaryDirectory(dir=worker.local_directory) as scratch:
            job: Job = replace(pickle.loads(self.job), out=Path(scratch))
            (job.out / checkpoint.FOLDER).mkdir()
            for name, content in self.checkpoints.items():
                (job.out / checkpoint.FOLDER / name).write_bytes(content)
            local.on_workers([job], 1, keep, abandoned)
            if not any(isinstance(event, Outcome) for event in events):
                raise distributed.Reschedule  # another command may have asked for it since
            path = job.run.path(job.out)
            results = path.read_bytes() if path.exists() else None
            return _Return(
                events,
                results,
                {p.name: p.read_bytes() for p in checkpoint.files_of(job.run, job.out)},
            )
