"""Where runs are made: on this machine, through Slurm, or on a Dask cluster."""

import importlib.util
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields

from ..errors import UsageError, missing_extra, unknown
from ..execution import Job, Report, packed
from . import local

Say = Callable[[str], None]
MAX_COUNT = 1024
PACKAGES = {"local": None, "slurm": "submitit", "dask": "distributed"}
ONLY_FOR = {"address": "dask"} | dict.fromkeys(
    ("partition", "time", "memory", "gpus", "sbatch", "detach"), "slurm"
)


@dataclass(frozen=True)
class Placement:
    """Nothing here enters a run's identity."""

    executor: str = "local"
    jobs: int | None = None
    cohort: int | None = None
    checkpoint_every: float | None = None
    address: str | None = None
    partition: str | None = None
    time: str | int | None = None
    memory: str | None = None
    gpus: int | None = None
    sbatch: Mapping[str, str] | Iterable[tuple[str, str]] = ()
    detach: bool = False

    def __post_init__(self) -> None:
        if self.executor not in PACKAGES:
            raise unknown("executor", self.executor, PACKAGES)
        for name in (one.name for one in fields(self) if getattr(self, one.name)):
            if ONLY_FOR.get(name, self.executor) != self.executor:
                raise UsageError(f"--{name} needs --executor {ONLY_FOR[name]}.")
        for name in ("jobs", "cohort", "gpus"):
            if (value := getattr(self, name)) is not None and value not in range(1, MAX_COUNT + 1):
                raise UsageError(f"--{name} must be 1 to {MAX_COUNT}, not {value}.")
        if self.checkpoint_every is not None and not 0 < self.checkpoint_every < math.inf:
            raise UsageError(f"--checkpoint-every must be above 0, not {self.checkpoint_every}.")
        if self.executor == "dask" and not self.address:
            raise UsageError("--executor dask needs the scheduler's --address, as tcp://HOST:8786.")
        if (package := PACKAGES[self.executor]) and not importlib.util.find_spec(package):
            raise missing_extra(f"--executor {self.executor}", self.executor)
        if self.executor == "slurm":
            from .slurm import parameters

            parameters(self, gpu=False)

    def run(self, jobs: Sequence[Job], report: Report, say: Say) -> None:
        if self.executor == "local":
            local.run_jobs(jobs, self.jobs or 1, report)
        else:
            module = importlib.import_module(f".{self.executor}", __name__)
            module.run_jobs(packed(jobs), self, report, say)
