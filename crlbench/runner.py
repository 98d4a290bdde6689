"""`evaluate`: make the runs that are missing, and store them."""

import contextlib
import dataclasses
import signal
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import checkpoint, cohorts, effort, ledger, stopping, store
from .errors import RunError, Stopped, UsageError
from .execution import Event, Job, Notice, Outcome, Progress
from .executors import Placement
from .files import require_writable
from .planning import make_entry, make_grid
from .progress import Display
from .run import Run
from .suite import MAX_STEPS, Suite, load_suite

if TYPE_CHECKING:
    from .results import Results

Agents = str | type | Sequence[str | type]


def evaluate(
    agent: Agents,
    suite: str | Path | Suite,
    *,
    budget: str = "quick",
    sequences: Iterable[int] | None = None,
    seeds: Iterable[int] | None = None,
    full: bool = False,
    settings: Mapping[str, Any] | None = None,
    name: str | None = None,
    steps_per_task: int | None = None,
    device: str = "auto",
    out: str | Path = "results",
    quiet: bool = False,
    **placement: Any,
) -> "Results":
    """Run agents on a suite, and give the results of the runs asked for, new and old.

    `placement` has the fields of `Placement`, such as `jobs` and `executor`.
    Raises UsageError before any training, or RunError after the other runs have finished.
    """
    where = Placement(**placement)
    suite, out = load_suite(suite), Path(out)
    agents = [agent] if isinstance(agent, str | type) else list(dict.fromkeys(agent))
    if name is not None and len(agents) > 1:
        raise UsageError("--name labels one agent; give one --agent with it.")
    official = suite.fingerprint(budget)
    if steps_per_task is not None:
        if steps_per_task not in range(1, MAX_STEPS + 1):
            raise UsageError(f"--steps-per-task must be 1 to {MAX_STEPS:,}, not {steps_per_task}.")
        suite = suite.with_steps(budget, steps_per_task)
    grid = make_grid(suite, budget, sequences, seeds, full)
    runs: list[Run] = []
    for one in agents:
        entry = make_entry(one, suite, budget, settings, name, device, where)
        entry = dataclasses.replace(
            entry, official=suite.fingerprint(budget) == official, tuning=effort.spent(entry, out)
        )
        runs += [Run(entry, *pair) for pair in grid]
    return complete(runs, out, where, quiet)


def complete(runs: Sequence[Run], out: Path, where: Placement, quiet: bool = False) -> "Results":
    """Make whichever of the runs `out` lacks, and load them all."""
    runs = list({run.id: run for run in runs}.values())
    missing = {run.id: run for run in runs if not _is_stored(run, out)}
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
            groups = cohorts.form(list(missing.values()), out, where.cohort or cohorts.USUAL_SIZE)
            jobs = [Job(group, out.resolve(), where.checkpoint_every) for group in groups]
            alive = ledger.lock(out, ledger.note_request(out, runs))
            with contextlib.ExitStack() as stack:
                if ledger.take(alive):  # so that `status` can tell waiting runs from missing ones
                    stack.callback(alive.release)
                where.run(jobs, report, display.say)
        if stopping.requested():
            raise Stopped
    checkpoint.remove_finished(out, {run.id for run in runs if run.path(out).exists()})
    from .results import read_files

    results = read_files([run.path(out) for run in runs if run.path(out).exists()])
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
