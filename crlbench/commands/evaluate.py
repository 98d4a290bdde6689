"""`evaluate`: make the runs that are missing, and store them."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..core.errors import UsageError
from ..core.run import Run
from ..core.suite import MAX_STEPS, Suite
from ..core.suite_files import load_suite
from ..jobs import tuning_log
from ..jobs.dispatch import complete
from ..jobs.extras import Extras
from ..jobs.placement import Placement
from ..jobs.planning import make_entry, make_grid
from ..jobs.reuse import settled

if TYPE_CHECKING:
    from ..results.tables import Results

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
    keep: bool | str = False,
    tensorboard: str | Path | None = None,
    quiet: bool = False,
    **placement: Any,
) -> "Results":
    """Run agents on a suite, and give the results of the runs asked for, new and old.

    `keep` saves each agent at the end of its life, or with "tasks" at the end of each task.
    `tensorboard` is a folder for event files. `placement` has the fields of `Placement`, such as
    `jobs` and `executor`.
    Raises UsageError before any training, or RunError after the other runs have finished.
    """
    where, extras = Placement(**placement), Extras(keep, tensorboard)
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
            entry,
            official=suite.fingerprint(budget) == official,
            tuning=tuning_log.spent(entry, out),
        )
        entry = settled(entry, out)
        runs += [Run(entry, *pair) for pair in grid]
    return complete(runs, out, where, quiet, extras)
