"""Saving trained agents beside their runs, and loading one on request.

A file has one line of text, and then a compressed stream of two pickles: the entry with a copy of
the user's code, and the agent. So the agent loads after she has edited or moved that code.
"""

import atexit
import io
import pickle
import re
import shutil
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle
import pyarrow as pa

from .. import __version__
from ..core.errors import UsageError
from ..core.files import replacing
from ..core.randomness import isolated
from ..core.run import Entry, Run
from .shipping import Parcel

FOLDER = "kept"  # inside an entry's folder
NAME = re.compile(r"(?P<run>[0-9a-f]{16})-position-(?P<position>[0-9]+)\.agent")
HEADER = f"An agent kept by crlbench {__version__}\n".encode()


class CannotKeepError(UsageError):
    pass


@dataclass(frozen=True)
class Keeper:
    """Saves one run's agent."""

    paths: dict[int, Path]  # by the position after which it is saved
    code: bytes  # packed when the command starts, so that a later edit does not reach it

    @classmethod
    def of(cls, run: Run, out: Path, each_task: bool, code: bytes) -> "Keeper":
        positions = range(len(run.tasks))[0 if each_task else -1 :]
        folder = run.entry.folder(out) / FOLDER
        return cls({p: folder / f"{run.id}-position-{p}.agent" for p in positions}, code)

    def lacks(self, before: float = float("inf")) -> bool:
        return not all(path.exists() for p, path in self.paths.items() if p < before)

    def require_possible(self, agent: Any) -> None:
        """Before training, as far as that can be known."""
        folder = next(iter(self.paths.values())).parents[1]
        if not folder.is_dir():
            raise CannotKeepError(f"--keep needs a shared disk, and this machine has no {folder}.")
        _dump(agent, pa.MockOutputStream())

    def save(self, position: int, agent: Any) -> None:
        if (path := self.paths.get(position)) is None:
            return
        try:
            for partial in path.parent.glob(f".{path.name}.*"):  # left by a kill, and maybe large
                partial.unlink()
            with replacing(path) as file:
                file.write(HEADER)
                file.flush()
                # A stream closes the file that it writes to, so it is given a second handle.
                with (
                    open(file.fileno(), "wb", closefd=False) as rest,
                    pa.CompressedOutputStream(rest, "zstd") as stream,
                ):
                    stream.write(self.code)
                    _dump(agent, stream)
        except OSError as error:
            raise CannotKeepError(f"The agent cannot be kept ({error}).") from error


def pack(entry: Entry) -> bytes:
    try:
        return cloudpickle.dumps(Parcel.of(entry))
    except (pickle.PicklingError, TypeError) as error:
        raise CannotKeepError(f"--keep needs a class that pickles ({error}).") from error


def _dump(agent: Any, stream: Any) -> None:
    try:
        with isolated():
            cloudpickle.dump(agent, stream)
    except OSError:
        raise
    except Exception as error:
        raise CannotKeepError(
            f"--keep needs an agent that pickles ({error}). "
            "Leave such a part out in __getstate__, or drop --keep."
        ) from error


def kept_files(folder: Path) -> dict[str, dict[int, Path]]:
    """By run id and position. None of them is opened."""
    found: dict[str, dict[int, Path]] = defaultdict(dict)
    for path in sorted(folder.rglob("*.agent")):
        if match := NAME.fullmatch(path.name):
            found[match["run"]][int(match["position"])] = path
    return dict(found)


def choose_file(files: dict[int, Path], position: int | None) -> tuple[int, Path]:
    if position is None:
        position = max(files)
    if position not in files:
        kept = ", ".join(map(str, sorted(files)))
        raise UsageError(
            f"That run's agent was not kept after position {position}, only after {kept}. "
            "--keep tasks keeps it after each."
        )
    return position, files[position]


def load(path: Path) -> tuple[Entry, Any]:
    """This runs whatever code the file holds."""
    with path.open("rb") as file:
        if (header := file.readline(100)) != HEADER:
            maker = re.fullmatch(rb"An agent kept by (crlbench [\w.+]+)\n", header)
            raise UsageError(
                f"{path} was kept by {maker[1].decode()}, and needs that version."
                if maker
                else f"{path} is not a kept agent."
            )
        # Her code may import more of its copy for as long as the agent is in use.
        atexit.register(shutil.rmtree, scratch := tempfile.mkdtemp(), ignore_errors=True)
        try:
            stream = io.BufferedReader(pa.CompressedInputStream(file, "zstd"))
            with isolated():
                entry = pickle.load(stream).open(Path(scratch))
                entry.suite.find_modules()
                entry.code.load()
                entry.values.restore()
                return entry, pickle.load(stream)
        except Exception as error:
            raise UsageError(f"{path} does not load: {type(error).__name__}: {error}") from error


def load_agent(results_folder: str | Path, run_id: str, position: int | None = None) -> Any:
    """The agent that `keep` saved for this run: the latest, or that of this position.

    It is unpickled, which runs code. Load only the agents of people whom you trust.
    """
    if not (folder := Path(results_folder)).is_dir():
        raise UsageError(f"There is no results folder {folder}.")
    if (files := kept_files(folder).get(run_id)) is None:
        raise UsageError(
            f"{folder} holds no agent of the run {run_id!r}. Take the id from the column run_id, "
            "and make the run with --keep."
        )
    return load(choose_file(files, position)[1])[1]
