"""What runs leave beside their results, on request. None of it enters a run's identity."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..core.errors import unknown
from . import events, keeping
from .execution import Job

KEEP = "life", "tasks"  # the agent is kept at the end of its life, or of each task


@dataclass(frozen=True)
class Extras:
    keep: bool | str | None = None  # True is "life"
    tensorboard: str | Path | None = None

    def __post_init__(self) -> None:
        if self.keep not in (None, False, True, *KEEP):
            raise unknown("value of keep:", self.keep, KEEP)

    def added_to(self, jobs: Sequence[Job]) -> list[Job]:
        folder = None if self.tensorboard is None else Path(self.tensorboard).resolve()
        if folder:
            events.require_possible(folder)
        entries = {job.run.entry.id: job.run.entry for job in jobs if self.keep}
        code = {key: keeping.pack(entry) for key, entry in entries.items()}

        def keeper(job: Job) -> keeping.Keeper | None:
            if not self.keep:
                return None
            return keeping.Keeper.of(job.run, job.out, self.keep == "tasks", code[job.run.entry.id])

        return [dataclasses.replace(job, keeper=keeper(job), tensorboard=folder) for job in jobs]
