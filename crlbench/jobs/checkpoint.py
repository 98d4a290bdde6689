"""Saving a run part of the way, so that the same command can go on from there."""

import hashlib
import pickle
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from .. import __version__
from ..core.files import digest, replacing
from ..core.run import Run
from . import streaming
from .pickling import OnlyBetweenTasksError

FOLDER = ".checkpoints"
DIGEST_BYTES = 32
ID_LENGTH = 16


class CannotResumeError(Exception):
    pass


class Checkpoint:
    """A file from the last task boundary, and one from inside the task.

    Each file's name starts with the run's id. Only whoever holds the run's lock writes them.
    """

    def __init__(self, run: Run, out: Path) -> None:
        self.folder, self.given = out / FOLDER, [run.entry.suite, run]
        self.loads_inside = True  # as far as is known
        self.stem = f"{run.id}-{digest(run.entry.public.device, __version__)}"
        self.boundary, self.inside = (self.folder / f"{self.stem}.{x}" for x in ("task", "step"))

    def save(self, state: Any, between_tasks: bool) -> None:
        try:
            for partial in self.folder.glob(f".{self.stem}.*"):  # left by a kill, and maybe large
                partial.unlink()
            with replacing(self.boundary if between_tasks else self.inside) as file:
                file.seek(DIGEST_BYTES)
                hashing = _Hashing(file.write)
                streaming.dump(state, hashing, self.given, between_tasks)
                file.seek(0)
                file.write(hashing.hash.digest())
            if between_tasks:
                self.inside.unlink(missing_ok=True)
        except OSError as error:
            raise CannotResumeError(f"its checkpoint cannot be written ({error})") from error
        except OnlyBetweenTasksError as error:
            raise CannotResumeError(error) from error
        except Exception as error:
            raise CannotResumeError(f"it cannot be pickled ({error})") from error

    def load(self, complain: Callable[[str], None]) -> Any:
        """The latest state that is whole and loads, or None."""
        for path in (path for path in (self.inside, self.boundary) if path.exists()):
            with path.open("rb") as file:
                if file.read(DIGEST_BYTES) != hashlib.file_digest(file, "sha256").digest():
                    complain(f"its checkpoint {path} is damaged")
                    continue
                file.seek(DIGEST_BYTES)
                try:
                    return streaming.load(file, self.given)
                except Exception as error:
                    complain(f"its checkpoint does not load ({error!r})")
                    self.loads_inside = False
        return None

    def remove(self) -> None:
        for path in self.folder.glob(f"*{self.stem}.*"):
            path.unlink(missing_ok=True)


class _Hashing:
    def __init__(self, write: Callable[[Any], int]) -> None:
        self.pass_on, self.hash = write, hashlib.sha256()

    def write(self, data: Any) -> int:
        data = pickle.PickleBuffer(data).raw()
        self.hash.update(data)
        return self.pass_on(data)


def files_of(run: Run, out: Path) -> list[Path]:
    """The whole files that are saved for this run."""
    return sorted((out / FOLDER).glob(f"{run.id}-*"))


def remove_finished(out: Path, stored: Collection[str]) -> None:
    """Remove what a kill left behind of runs whose results are safe."""
    for path in (out / FOLDER).glob("*"):
        if path.name.lstrip(".")[:ID_LENGTH] in stored:
            path.unlink(missing_ok=True)
