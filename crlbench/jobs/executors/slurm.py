"""Job arrays through submitit. Each job stores its own results, so it needs no command to wait.

A job on another cluster than the default one is named "ID;CLUSTERS", as `sbatch --parsable` does.
"""

import contextlib
import getpass
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ...core.errors import UsageError
from .. import checkpoint, ledger, stopping
from ..execution import Event, Job, Outcome, Progress, Report, Say
from ..placement import Placement
from . import local

FOLDER = ".slurm"
NAME = "crlbench"
ARRAY_SIZE = 1000  # Slurm's usual limit
WARNING_SECONDS = 120  # before the time limit, for the checkpoint
KILL_SECONDS = 900  # how long after SIGTERM Slurm may take to kill a job
FIRST_POLL, LONGEST_POLL = 1.0, 30.0
DISK_SECONDS = 90  # NFS may go on saying "no such file" for a minute after the file is written
RETRY_SECONDS = 5


def parameters(where: Placement, gpu: bool) -> dict[str, Any]:
    """For submitit, which writes them into a shell script."""
    own = any(key.startswith("gpus") for key in where.options())  # such as gpus-per-node
    gpus = (where.gpus or int(not own)) * gpu
    return {
        "job_name": NAME,
        "partition": where.partition,
        "time": where.minutes(),
        "mem": where.size(),
        "cpus_per_task": 1,
        "gres": f"gpu:{gpus}" if gpus else None,
        "array_parallelism": where.jobs or 256,
        "signal_delay_s": WARNING_SECONDS,
        "stderr_to_stdout": True,
        "wckey": None,
        "setup": [f"export {name}=1" for name in local.THREAD_VARIABLES],
        "additional_parameters": {"requeue": True}
        | {key: value or True for key, value in where.options().items()},
    }


def _needs_gpu(job: Job, where: Placement) -> bool:
    """A user's own code may use the GPUs that she asks for, whatever its device is."""
    entry = job.run.entry
    return entry.public.device != "cpu" or bool(where.gpus and not entry.code.is_reference)


def queue(slurm_jobs: Iterable[str]) -> dict[str, str]:
    """The state of each of the user's jobs that has not ended, on the clusters of these jobs."""
    # Without --all, it leaves out hidden partitions. The SQUEUE_ variables are further filters.
    command = ["squeue", "--all", "--noheader", "--array", "--format=%i %T"]
    variables = {name: x for name, x in os.environ.items() if not name.startswith("SQUEUE_")}
    states = {}
    for clusters in {job.partition(";")[2] for job in slurm_jobs}:
        which = ["--user", getpass.getuser(), *[f"--clusters={clusters}"] * bool(clusters)]
        answer = subprocess.run(command + which, capture_output=True, text=True, env=variables)
        if answer.returncode:
            raise UsageError(f"squeue failed: {_last_line(answer.stderr)}")
        for number, state in re.findall(r"^(\d\S*) (\S+)$", answer.stdout, re.M):
            states[_named(number, clusters)] = state
    return states


def _named(number: str, clusters: str) -> str:
    return f"{number};{clusters}" if clusters else number


def _clusters(options: dict[str, Any]) -> str:
    """Those to which sbatch sends a job with these options, or "" for the default one."""
    asked = [options.get("clusters"), options.get("cluster")]
    asked += [os.environ.get("SBATCH_CLUSTERS"), os.environ.get("SLURM_CLUSTERS")]
    return str(next(filter(None, asked), ""))


def has_appeared(path: Path) -> bool:
    """Opening a folder makes NFS ask its server whether the folder has changed."""
    with contextlib.suppress(OSError):
        os.close(os.open(path.parent, os.O_RDONLY))
    return path.exists()


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2]


def log_path(out: Path, slurm_job: str) -> Path:
    return out / FOLDER / f"{slurm_job.partition(';')[0]}_0_log.out"


def run_jobs(jobs: Sequence[Job], where: Placement, report: Report, say: Say) -> None:
    out = jobs[0].out
    if "%" in str(out):
        raise UsageError(f"Slurm reads % in a path as a pattern. Choose another --out than {out}.")
    if not shutil.which("squeue"):
        raise UsageError("There is no squeue here. Use a machine that can submit to Slurm.")
    with ledger.lock(out, "slurm"):  # so that two commands do not submit one run
        wanted = {job.run.id for job in jobs}
        earlier = {run: job for run, job in ledger.slurm_jobs(out).items() if run in wanted}
        alive = queue(earlier.values())
        held = {run: job for run, job in earlier.items() if job in alive}
        fresh = [job for job in jobs if job.run.id not in held]
        for gpu in (False, True):
            alike = [job for job in fresh if _needs_gpu(job, where) == gpu]
            for start in range(0, len(alike), ARRAY_SIZE):
                held |= _submit(alike[start : start + ARRAY_SIZE], parameters(where, gpu))
    total, new = len(jobs), len(fresh)
    status = shlex.join(["crlbench", "status", "--out", str(out)])
    say(f"Slurm has {total} runs, {new} of them new. They go on if you leave; see {status}")
    if not where.detach:
        _wait(jobs, held, report)


def _submit(jobs: Sequence[Job], options: dict[str, Any]) -> dict[str, str]:
    """Give the Slurm job of each run."""
    import submitit

    out, runs = jobs[0].out, [job.run for job in jobs]
    for run in runs:
        ledger.failure_path(out, run.id).unlink(missing_ok=True)
    executor = submitit.SlurmExecutor(out / FOLDER)
    executor.update_parameters(**options)
    try:
        submitted = executor.submit_array([_Task(job) for job in jobs])
    except submitit.core.utils.FailedJobError as error:
        raise UsageError(f"Slurm refused the jobs. {_last_line(str(error))}") from None
    clusters = _clusters(options["additional_parameters"])
    ids = {run.id: _named(one.job_id, clusters) for run, one in zip(runs, submitted, strict=True)}
    ledger.note_request(out, runs, ids)
    return ids


def _wait(jobs: Sequence[Job], slurm_jobs: dict[str, str], report: Report) -> None:
    out, left = jobs[0].out, {job.run.id: job for job in jobs}
    ended: dict[str, float] = {}  # when each run's job was first missed in the queue
    pause = FIRST_POLL
    while left:
        deadline = time.monotonic() + pause
        while time.monotonic() < deadline:
            if stopping.requested():
                return
            time.sleep(local.POLL_SECONDS)
        pause = min(pause * 1.2, LONGEST_POLL)
        for run_id, job in list(left.items()):
            run, failure = job.run, ledger.failure_path(out, run_id)
            exists = has_appeared if run_id in ended else Path.exists
            if exists(run.path(out)) and job.is_done():
                outcome = Outcome("done", "done")
            elif exists(failure):
                outcome = Outcome("failed", failure.read_text("utf-8").removeprefix(f"{run}: "))
            elif run_id in ended and deadline - ended[run_id] > DISK_SECONDS:
                log = log_path(out, slurm_jobs[run_id])
                outcome = Outcome("failed", f"failed: its Slurm job ended first. See {log}", True)
            else:
                continue
            del left[run_id]
            report(run_id, outcome)
        try:
            alive = queue(slurm_jobs[run_id] for run_id in left)
        except UsageError:  # a busy controller times out now and then
            continue
        now = time.monotonic()
        ended = {one: ended.get(one, now) for one in left if slurm_jobs[one] not in alive}


class _Task:
    """What a Slurm job calls."""

    def __init__(self, job: Job) -> None:
        self.job, self.path = job, list(sys.path)

    def __call__(self) -> None:
        sys.path += [folder for folder in self.path if folder not in sys.path]
        unfinished = {self.job.run.id}

        def log(run_id: str, event: Event) -> None:
            if isinstance(event, Outcome) and event.kind in ("done", "failed"):
                unfinished.remove(run_id)
            if not isinstance(event, Progress):
                print(f"{self.job.run}: {event.text or getattr(event, 'kind', '')}", flush=True)

        # submitit's own handlers would requeue at once, in the middle of a step.
        with stopping.on_signals(signal.SIGTERM, signal.SIGUSR2):
            saved = threading.Event()
            threading.Thread(
                target=_requeue_when_warned, args=(self.job, saved), daemon=True
            ).start()
            local.run_jobs([self.job], 1, log)
            if unfinished:
                saved.set()
                time.sleep(KILL_SECONDS)  # a job that ended by itself would count as complete


def _requeue_when_warned(job: Job, saved: threading.Event) -> None:
    """After SIGTERM alone, a cancellation or a pre-emption, it is for Slurm to decide."""
    import submitit

    before, started = _saved(job), time.monotonic()
    while signal.SIGUSR2 not in stopping.received:
        time.sleep(local.POLL_SECONDS)
    brief = time.monotonic() - started < WARNING_SECONDS
    saved.wait(WARNING_SECONDS - 30)  # a long end_task must not cost the job its place
    if not brief and _saved(job) == before:
        print("Not requeueing, since nothing could be saved. Give a longer --time.", flush=True)
    else:
        print("Requeueing", flush=True)
        requeue(submitit.JobEnvironment().job_id)


def requeue(slurm_job: str) -> None:
    """A busy controller times out, so it asks until Slurm agrees or begins to end the job."""
    while subprocess.run(["scontrol", "requeue", slurm_job]).returncode:
        time.sleep(RETRY_SECONDS)
        if signal.SIGTERM in stopping.received:  # asking again could revive a cancelled job
            return


def _saved(job: Job) -> object:
    """Differs once the job has saved or stored anything."""
    files = [*checkpoint.files_of(job.run, job.out), job.run.path(job.out)]
    return [(path, path.stat().st_mtime_ns) for path in files if path.exists()]
