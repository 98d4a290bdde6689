"""Job arrays through submitit. Each job stores its own results, so it needs no command to wait."""

import getpass
import shlex
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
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
LONGEST_POLL = 30


def parameters(where: Placement, gpu: bool) -> dict[str, Any]:
    """For submitit, which writes them into a shell script."""
    gpus = where.gpus or int(gpu)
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
        | {key.replace("-", "_"): value or True for key, value in where.options().items()},
    }


def queue() -> dict[str, str]:
    """The state of each of the user's jobs that has not ended."""
    command = ["squeue", "--noheader", "--array", "--format=%i %T", "--user", getpass.getuser()]
    if not shutil.which("squeue"):
        raise UsageError("There is no squeue here. Use a machine that can submit to Slurm.")
    answer = subprocess.run(command, capture_output=True, text=True)
    if answer.returncode:
        raise UsageError(f"squeue failed: {_last_line(answer.stderr)}")
    return dict(line.split() for line in answer.stdout.splitlines())


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2]


def log_path(out: Path, slurm_job: str) -> Path:
    return out / FOLDER / f"{slurm_job}_0_log.out"


def run_jobs(jobs: Sequence[Job], where: Placement, report: Report, say: Say) -> None:
    out = jobs[0].out
    if "%" in str(out):
        raise UsageError(f"Slurm reads % in a path as a pattern. Choose another --out than {out}.")
    with ledger.lock(out, "slurm"):  # so that two commands do not submit one run
        alive = queue()
        held = {run: job for run, job in ledger.slurm_jobs(out).items() if job in alive}
        fresh = [job for job in jobs if job.run.id not in held]
        for gpu in (False, True):
            alike = [job for job in fresh if (job.run.entry.public.device != "cpu") == gpu]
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
    ids = {run.id: one.job_id for run, one in zip(runs, submitted, strict=True)}
    ledger.note_request(out, runs, ids)
    return ids


def _wait(jobs: Sequence[Job], slurm_jobs: dict[str, str], report: Report) -> None:
    out, left = jobs[0].out, {job.run.id: job for job in jobs}
    ended: set[str] = set()
    pause = 1.0
    while left:
        deadline = time.monotonic() + pause
        while time.monotonic() < deadline:
            if stopping.requested():
                return
            time.sleep(local.POLL_SECONDS)
        pause = min(pause * 1.2, LONGEST_POLL)
        for run_id, job in list(left.items()):
            run, failure = job.run, ledger.failure_path(out, run_id)
            if job.is_done():
                outcome = Outcome("done", "done")
            elif failure.exists():
                outcome = Outcome("failed", failure.read_text("utf-8").removeprefix(f"{run}: "))
            elif run_id in ended:  # since the last poll, so a shared disk has had time to catch up
                log = log_path(out, slurm_jobs[run_id])
                outcome = Outcome("failed", f"failed: its Slurm job ended first. See {log}", True)
            else:
                continue
            del left[run_id]
            report(run_id, outcome)
        try:
            alive = queue() if left else {}
        except UsageError:  # a busy controller times out now and then
            continue
        ended = {run_id for run_id in left if slurm_jobs[run_id] not in alive}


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
        subprocess.run(["scontrol", "requeue", submitit.JobEnvironment().job_id], check=True)


def _saved(job: Job) -> object:
    """Differs once the job has saved or stored anything."""
    files = [*checkpoint.files_of(job.run, job.out), job.run.path(job.out)]
    return [(path, path.stat().st_mtime_ns) for path in files if path.exists()]
