"""What a results folder knows of unfinished runs: what was asked for, who is at work, what failed.

Results never depend on it. They are written atomically, and a run made twice is the same file.
"""

import contextlib
import errno
import functools
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLease, Timeout

from ..core.files import Declaration, digest, write_text
from ..core.run import Run

FOLDER = ".ledger"
LEASE_SECONDS = 120.0  # twice as long as NFS may show a file's old time
NO_FLOCK = errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, 524  # the last is Linux's ENOTSUPP


class Asked(Declaration):
    id: str
    entry: str  # its folder, from the results folder
    label: str
    suite: str
    budget: str
    sequence: int
    seed: int
    file: str
    slurm_job: str | None


class Request(Declaration):
    time: float
    runs: list[Asked]


def lock(out: Path, name: str) -> BaseFileLock:
    """It comes free when its holder dies, even by kill -9.

    Where the disk has no flock, it is a lease: a file that lapses unless its holder renews it.
    """
    if _has_flock((out / FOLDER).absolute()):
        return FileLock(out / FOLDER / f"{name}.lock", thread_local=False)
    return _lease(out, name)


def _lease(out: Path, name: str) -> SoftFileLease:
    return SoftFileLease(
        out / FOLDER / f"{name}.lease",
        lease_duration=LEASE_SECONDS,
        heartbeat_interval=LEASE_SECONDS / 12,
        thread_local=False,
    )


@functools.cache
def _has_flock(folder: Path) -> bool:
    try:
        with FileLock(folder / "trial.lock", blocking=False, fallback_to_soft=False):
            return True
    except OSError as error:  # which includes a Timeout
        return error.errno not in NO_FLOCK


def take(one: BaseFileLock) -> bool:
    # By itself, filelock ends another machine's lease only after watching it for the whole term.
    with contextlib.suppress(FileNotFoundError):
        path = Path(one.lock_file)
        if isinstance(one, SoftFileLease) and time.time() - path.stat().st_mtime > LEASE_SECONDS:
            path.unlink()
    try:
        one.acquire(blocking=False)
    except Timeout:
        return False
    return True


def is_held(out: Path, name: str) -> bool:
    """A cluster's nodes may differ in whether they have flock, so a lease counts on any of them."""
    if (out / FOLDER / f"{name}.lease").exists():
        one: BaseFileLock = _lease(out, name)
    elif (out / FOLDER / f"{name}.lock").exists():
        one = lock(out, name)
    else:
        return False
    if free := take(one):
        one.release()
    return not free


def failure_path(out: Path, run_id: str) -> Path:
    return out / FOLDER / f"{run_id}.failed"


def note_failure(out: Path, run: Run, text: str) -> None:
    with contextlib.suppress(OSError):  # the failure may be a full disk, and is also printed
        write_text(failure_path(out, run.id), f"{run}: {text}\n")


def forget(out: Path, run: Run) -> None:
    """Once a run is stored. Whoever takes a new lock on it then finds nothing to do."""
    for path in (failure_path(out, run.id), Path(lock(out, run.id).lock_file)):
        with contextlib.suppress(OSError):
            path.unlink()


def note_request(out: Path, runs: Sequence[Run], slurm_jobs: Mapping[str, str] = {}) -> str:
    """Record that these runs were asked for, and give the request's name."""
    asked = [
        Asked(
            id=run.id,
            entry=run.entry.folder(Path()).as_posix(),
            label=run.entry.label,
            suite=run.entry.suite.name,
            budget=run.entry.budget,
            sequence=run.sequence,
            seed=run.seed,
            file=run.path(Path()).name,
            slurm_job=slurm_jobs.get(run.id),
        )
        for run in runs
    ]
    name = digest([(one.id, one.slurm_job) for one in asked])
    request = Request(time=time.time(), runs=asked)
    write_text(out / FOLDER / f"{name}.json", request.model_dump_json())
    return name


def requests(out: Path) -> Iterator[tuple[str, list[Asked]]]:
    """Each request's name and runs, oldest first."""
    found = {}
    for path in (out / FOLDER).glob("*.json"):
        with contextlib.suppress(ValueError):  # cut short, as by an interrupted copy
            found[path.stem] = Request.model_validate_json(path.read_bytes())
    for name in sorted(found, key=lambda name: found[name].time):
        yield name, found[name].runs


def withdraw(out: Path, entry: str) -> set[str]:
    """Forget that the runs of the entry in this folder were asked for, and give their ids."""
    found = set()
    for name, runs in list(requests(out)):
        if gone := {run.id for run in runs if run.entry == entry}:
            path, kept = out / FOLDER / f"{name}.json", [x for x in runs if x.id not in gone]
            request = Request.model_validate_json(path.read_bytes())
            write_text(path, request.model_copy(update={"runs": kept}).model_dump_json())
            found |= gone
    return found


def slurm_jobs(out: Path) -> dict[str, str]:
    """The latest Slurm job of each run that has had one."""
    return {one.id: one.slurm_job for _, runs in requests(out) for one in runs if one.slurm_job}
