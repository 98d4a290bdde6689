"""Where runs are made: on this machine, through Slurm, or on a Dask cluster."""

import importlib.util
import math
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields

from ..core.errors import UsageError, missing_extra, unknown

MAX_COUNT = 1024
PACKAGES = {"local": None, "slurm": "submitit", "dask": "distributed"}
MEMORY_OPTIONS = "mem", "mem_per_cpu", "mem_per_gpu"
ONLY_FOR = {"address": "dask"} | dict.fromkeys(
    ("partition", "time", "memory", "gpus", "sbatch", "detach"), "slurm"
)


@dataclass(frozen=True)
class Placement:
    """Nothing here enters a run's identity."""

    executor: str = "local"
    jobs: int | None = None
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
        for name in ("jobs", "gpus"):
            if (value := getattr(self, name)) is not None and value not in range(1, MAX_COUNT + 1):
                raise UsageError(f"--{name} must be 1 to {MAX_COUNT}, not {value}.")
        if self.checkpoint_every is not None and not 0 < self.checkpoint_every < math.inf:
            raise UsageError(f"--checkpoint-every must be above 0, not {self.checkpoint_every}.")
        if self.executor == "dask" and not self.address:
            raise UsageError("--executor dask needs the scheduler's --address, as tcp://HOST:8786.")
        if (package := PACKAGES[self.executor]) and not importlib.util.find_spec(package):
            raise missing_extra(f"--executor {self.executor}", self.executor)
        if self.executor == "slurm":
            self.options(), self.size(), self.minutes()  # each refuses a bad value

    def options(self) -> dict[str, str]:
        """The further options of sbatch, with underscores in their names."""
        other = {key.lstrip("_"): value for key, value in dict(self.sbatch).items()}
        for key, value in (other | {"partition": self.partition or "any"}).items():
            if not (re.fullmatch(r"[a-z][a-z_-]*", key) and str(value).isprintable()):
                raise UsageError(f"sbatch has no option {key!r} with the value {value!r}.")
        return {key.replace("-", "_"): value for key, value in other.items()}

    def size(self) -> str | None:
        """The memory of a Slurm job, or None if it is asked for in another way.

        Slurm refuses a job that asks in two ways.
        """
        other = [key.replace("_", "-") for key in MEMORY_OPTIONS if key in self.options()]
        if other and self.memory:
            raise UsageError(f"Give --memory or --sbatch {other[0]}=..., not both.")
        if other or (not self.memory and any(x.startswith("SBATCH_MEM_PER_") for x in os.environ)):
            return None
        if not re.fullmatch(r"[1-9][0-9]*[MGT]B?", memory := (self.memory or "8G").upper()):
            raise UsageError(f"--memory is a size such as 8G or 500M, not {self.memory!r}.")
        return memory

    def minutes(self) -> int:
        """The time limit of a Slurm job."""
        text = str(self.time or "4:00:00")
        if text.isascii() and text.isdigit():
            minutes = int(text)
        elif match := re.fullmatch(r"(?:([0-9]+)-)?([0-9]+):([0-5][0-9]):[0-5][0-9]", text):
            minutes = (int(match[1] or 0) * 24 + int(match[2])) * 60 + int(match[3])
        else:
            raise UsageError(f"--time is minutes, H:MM:SS or D-H:MM:SS, not {text!r}.")
        if minutes < 5:
            raise UsageError(f"--time must be at least 5 minutes, not {text}.")
        return minutes
