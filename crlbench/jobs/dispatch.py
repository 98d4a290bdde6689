"""Sending the runs that a folder lacks to an executor, and following them to their end."""

import contextlib
import importlib
import signal
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..core.edits import note_left
from ..core.errors import RunError, Stopped, UsageError
from ..core.files import require_writable
from ..core.run import Run
from ..results import store
from . import checkpoint, events, ledger, stopping
from .execution import Event, Job, Notice, Outcome, Progress, packed
from .executors import local
from .extras import Extras
from .placement import Placement
from .progress import Display
from .reuse import require_alike

if TYPE_CHECKING:
    from ..results.tables import Results


def complete(
    runs: Sequence[Run],
    out: Path,
    where: Placement,
    quiet: bool = False,
    extras: Extras | None = None,
) -> "Results":
    """Make whichever of the runs `out` lacks, and load them all."""
    runs = list({run.id: run for run in runs}.values())
    home = out.resolve()
    wanted = (extras or Extras()).added_to([Job(run, home, where.checkpoint_every) for run in runs])
    jobs = [job for job in wanted if not (_is_stored(job.run, out) and job.is_done())]
    missing = {job.run.id: job.run for job in jobs}
    for folder in {out, *(run.entry.folder(out) for run in missing.values())} if missing else ():
        require_writable(folder)
    failed: list[tuple[Run, Outcome]] = []
    waited_for: set[str] = set()

    def report(run_id: str, event: Event) -> None:
        run = missing[run_id]
        if isinstance(event, Progress):
            display.update(run, event)
        elif isinstance(event, Notice):
            display.say(f"{run}: {event.text}")
        elif event.kind == "failed":
            failed.append((run, event))
            display.finish(run, event.text)
        elif event.kind == "done":
            display.finish(run, None if quiet else event.text)
        elif event.kind == "busy" and not quiet and run_id not in waited_for:
            waited_for.add(run_id)
            display.say(f"{run}: another command is making it")

    with Display(len(missing), quiet) as display, stopping.on_signals(signal.SIGTERM):
        if len(missing) < len(runs) and not quiet:
            display.say(f"{len(runs) - len(missing)} of {len(runs)} runs are already in {out}.")
        if missing:
            if again := sum(run.path(out).exists() for run in missing.values()) * (not quiet):
                display.say(f"{again} of the stored runs will be made again, to keep their agents.")
            alive = ledger.lock(out, ledger.note_request(out, runs))
            with contextlib.ExitStack() as stack:
                if ledger.take(alive):  # so that `status` can tell waiting runs from missing ones
                    stack.callback(alive.release)
                for entry in {run.entry.id: run.entry for run in runs}.values():
                    stack.callback(note_left, entry.values)
                if where.executor == "local":
                    local.run_jobs(jobs, where.jobs or 1, report, watch=True)
                else:
                    executor = importlib.import_module(f".executors.{where.executor}", __package__)
                    executor.run_jobs(packed(jobs), where, report, display.say)
        if stopping.requested():
            raise Stopped
    checkpoint.remove_finished(out, {job.run.id for job in wanted if job.is_done()})
    for job in wanted:
        if job.tensorboard:
            events.write_stored(job.run, out, job.tensorboard)
    from ..results.tables import read_files

    results = read_files([run.path(out) for run in runs if run.path(out).exists()])
    require_alike(results.runs.select("agent", "entry_id", "inputs").iter_rows())
    if failed:
        text = f"{len(failed)} of {len(runs)} runs failed; the first was {failed[0][0]}."
        raise RunError(text, results, any(outcome.blameless for _, outcome in failed))
    return results


def _is_stored(run: Run, out: Path) -> bool:
    path = run.path(out)
    if not path.exists():
        return False
    if store.read(path)["run_id"].to_pylist() != [run.id]:
        raise UsageError(f"{path} holds another run than its name says. Move it out of the way.")
    return True
