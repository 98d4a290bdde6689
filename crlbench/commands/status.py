"""`status`: what has become of the runs that were asked for in a results folder."""

import itertools
import json
import shutil
import typing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from ..core.errors import UsageError
from ..jobs import ledger
from ..jobs.executors import slurm
from ..reports import printable
from ..reports.tables import Cell, Column, Table
from ..reports.terminal import paragraphs, table_text

State = Literal["done", "running", "waiting", "failed", "missing"]
MAX_LISTED = 20


@dataclass(frozen=True)
class RunStatus:
    agent: str
    suite: str
    budget: str
    entry_id: str
    sequence: int
    seed: int
    state: State
    detail: str = ""  # for a failure: its last line, and where the rest is


@dataclass(frozen=True, repr=False)
class Status:
    runs: list[RunStatus]

    def render(self, format: str = "table") -> str:
        """As "table" or "json"."""
        if format == "json":
            return json.dumps([asdict(run) for run in self.runs], indent=2) + "\n"
        if not self.runs:
            return "No runs have been asked for in this folder.\n"
        states, parts = typing.get_args(State), []
        columns = [Column("Agent", False), Column("Entry", False)]
        columns += [Column(state.capitalize()) for state in states]
        for (suite, budget), board in itertools.groupby(self.runs, lambda r: (r.suite, r.budget)):
            rows = []
            for (agent, entry), runs in itertools.groupby(board, lambda r: (r.agent, r.entry_id)):
                counts = map([run.state for run in runs].count, states)
                rows.append([Cell(printable(str(text))) for text in (agent, entry[:6], *counts)])
            parts.append(table_text(Table(printable(f"{suite}, {budget} budget"), columns, rows)))
        failed = [run for run in self.runs if run.state == "failed"]
        parts += [
            printable(f"{run.agent}, sequence {run.sequence}, seed {run.seed}: {run.detail}")
            for run in failed[:MAX_LISTED]
        ]
        if any(run.state in ("failed", "missing") for run in self.runs):
            parts.append(paragraphs(["Repeat the command to go on with failed and missing runs."]))
        return "\n\n".join(parts) + "\n"

    def __repr__(self) -> str:
        return self.render()


def status(out: str | Path = "results") -> Status:
    out = Path(out)
    if not out.is_dir():
        raise UsageError(f"There is no results folder {out}.")
    asked: dict[str, ledger.Asked] = {}
    wanted: set[str] = set()  # by a command that is still alive
    for name, runs in ledger.requests(out):
        asked |= {run.id: run for run in runs}
        wanted |= {run.id for run in runs} if ledger.is_held(out, name) else set()
    unfinished = {i for i, run in asked.items() if not (out / run.entry / run.file).exists()}
    jobs = {i: job for i, job in ledger.slurm_jobs(out).items() if i in unfinished}
    queue = slurm.queue(jobs.values()) if jobs and shutil.which("squeue") else None

    def state(run_id: str) -> tuple[State, str]:
        job, failure = jobs.get(run_id), ledger.failure_path(out, run_id)
        if run_id not in unfinished:
            return "done", ""
        if failure.exists():
            last = failure.read_text("utf-8", errors="replace").strip().rpartition("\n")[2]
            return "failed", f"{last} See {failure}"
        if ledger.is_held(out, run_id) or (queue or {}).get(job or "") == "RUNNING":
            return "running", ""
        if run_id in wanted or job in (queue or {}):
            return "waiting", ""
        if job and slurm.has_appeared(out / asked[run_id].entry / asked[run_id].file):
            return "done", ""
        if job and queue is not None:
            return "failed", f"Its Slurm job ended first. See {slurm.log_path(out, job)}"
        return "missing", ""

    ordered = sorted(asked.values(), key=lambda r: (r.suite, r.budget, r.entry, r.seed, r.sequence))
    return Status(
        [
            RunStatus(r.label, r.suite, r.budget, r.entry[-16:], r.sequence, r.seed, *state(r.id))
            for r in ordered
        ]
    )
