"""Noting what a user's agent and environments really import and read, through an audit hook."""

import contextlib
import functools
import importlib.util
import os
import re
import sys
import threading
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from types import FrameType
from typing import Any

from .files import digest
from .inputs import Inputs
from .libraries import is_library
from .remembered import Key, led_to, named, now, read_by, reserve_named

# The harness's modules that call an environment. All others call the agent.
ENVIRONMENT = {"crlbench.core.task", "crlbench.core.suite"} | {
    f"crlbench.training.{name}"
    for name in ("batches", "boundary", "building", "environments", "trial")
}
TRANSPARENT = "crlbench.agents", "crlbench.suites", "crlbench.core.randomness"
SYSTEM = re.compile(r"/(dev|proc|sys|run|etc|usr/(lib|share)\w*)/|.*(__pycache__|\.nb[ic]$)")
# These say where and by whom a run is made, which changes no result.
PLACEMENT = re.compile(
    r"(SLURM|SUBMITIT|DASK|PBS|LSB|WANDB|XDG|PYTEST)_.*|.*_(VISIBLE_DEVICES|NUM_THREADS)"
    r"|HOME|USER|LOGNAME|HOSTNAME|PWD|PATH|TERM|TMPDIR|DISPLAY"
)
_STAT = os.stat
WRITING = os.O_WRONLY | os.O_RDWR
Noted = tuple[dict[str, dict[Key, str]], set[str], float]  # found, written, and the run's start
_watches: list["Watch"] = []
_inside = threading.local()


class Watch:
    """While it is open, it notes inputs. `roots` has the folder of each side that is watched."""

    def __init__(
        self, roots: Mapping[str, Path], ignored: Iterable[Path] = (), own: Collection[str] = ()
    ) -> None:
        """`own` names installed packages that count as the agent's code."""
        self.roots, self.ignored, self.own = roots, [path.resolve() for path in ignored], own
        self.found: dict[str, dict[Key, str]] = {side: {} for side in roots}
        self.written: set[str] = set()
        self.imported: set[str] = set()
        self.unread: set[str] = set()  # files that are named, and were not seen to be opened
        self.started = time.time()
        self.copying: tuple[int, int] | None = None  # the instruction that copies all of os.environ

    def __enter__(self) -> "Watch":
        if self.roots:
            _install()
            _watches.append(self)
            os.stat = _watched_stat
        return self

    def __exit__(self, *_: object) -> None:
        if self.roots:
            _watches.remove(self)
            os.stat = _watched_stat if _watches else _STAT

    def note(self, side: str, kind: str, what: object) -> None:
        if side in self.found and (key := (kind, str(what))) not in self.found[side]:
            self.found[side][key] = now(key)

    def note_named(self, side: str, value: Any) -> None:
        """The files that settings or kwargs name, which compiled code may read unseen."""
        for file in reserve_named(value):
            if ("file", file) not in self.found.get(side, ()):
                self.unread.add(file)
            self.note(side, "file", file)

    def noted(self) -> Noted:
        """For a checkpoint. A named file that has changed unread is the run's own output."""
        self.written |= {file for file in self.unread if _changed_since(Path(file), self.started)}
        return self.found, self.written, self.started

    def go_on_from(self, noted: Noted, planned: Inputs) -> list[str]:
        """Take over what a run noted before its checkpoint, or else give what has since changed.

        The planned code is not in question, since a job brings its own copy of that.
        """
        found, written, started = noted
        code = {
            x
            for side in self.roots
            for name, x in planned.side(side).items()
            if name.endswith(".py")
        }
        held = (item for one in found.values() for item in one.items() if item[1] not in code)
        changed = [" ".join(key) for key, x in held if key[1] not in written and now(key) != x]
        if not changed:
            self.found = {side: self.found[side] | one for side, one in found.items()}
            self.written, self.started = self.written | written, started
        return changed

    def inputs(self, planned: Inputs | None = None) -> Inputs:
        """What it has noted. For a run, that goes on top of what was planned."""
        result, (_, written, _) = Inputs(), self.noted()
        for side, root in self.roots.items():
            held = {
                (kind, str((root / what).resolve()) if kind in ("file", "folder") else what): x
                for name, x in (planned or Inputs()).side(side).items()
                for kind, what in [name.split(" ", 1)]
            } | self.found[side]
            for key in (waiting := list(held)):
                waiting += led_to.get(key, {}).keys() - held.keys()
                held |= led_to.get(key, {})
            for (reading, file), earlier in read_by.items() if planned else ():
                if reading == side and (file == "__main__" or ("file", file) in held):
                    held = {key: x for key, x in earlier.items() if key[1] not in named} | held
            for (kind, what), x in held.items():
                if kind not in ("file", "folder"):
                    result.side(side)[f"{kind} {what}"] = x
                    continue
                name = f"{kind} {Path(os.path.relpath(what, root)).as_posix()}"
                if what in written:
                    result.written.append(name)
                else:
                    result.side(side)[name] = x
        return result

    def _opened(self, path: Path, kind: str, frame: FrameType | None) -> None:
        cached = path if path.suffix == ".pyc" and path.parent.name == "__pycache__" else None
        with contextlib.suppress(ValueError):
            path = Path(importlib.util.source_from_cache(str(cached))) if cached else path
        hidden = path.is_relative_to(Path.home()) and path.relative_to(Path.home()).parts[:1]
        if (
            SYSTEM.match(path.as_posix())
            or (hidden and hidden[0].startswith(".") and not self._is_at_home(path))
            or is_library(path)
            or any(path.is_relative_to(folder) for folder in self.ignored)
        ):
            return
        importing = frame is not None and "importlib" in frame.f_code.co_filename
        if importing and kind == "file":
            # Bytecode is trusted by the second, so it may be from before a quick edit.
            if cached and cached.exists() and cached.stat().st_mtime < path.stat().st_mtime:
                raise FileNotFoundError(cached)
            self.imported.add(str(path))
            led_to[kind, str(path)][kind, str(path)] = now((kind, str(path)))
        if not (importing and kind == "folder") and (kind == "folder" or not path.is_dir()):
            self._read((kind, str(path)), frame, importing)

    def _is_at_home(self, path: Path) -> bool:
        """The hidden folders of a home hold other programs' caches, unless her work is there."""
        return any(
            path.is_relative_to(root) and root != Path.home() for root in self.roots.values()
        )

    def _read(self, key: Key, frame: FrameType | None, lasting: bool = False) -> None:
        """Note it for the side that called for it, if a user's code had any part in that."""
        reader = side = None
        for one in _outwards(frame):
            module, file = str(one.f_globals.get("__name__")), one.f_code.co_filename
            at_import = one.f_code.co_name == "<module>" and module != "__main__"
            if module.startswith("crlbench.") and not module.startswith(TRANSPARENT):
                side = "environment" if module in ENVIRONMENT else reader and "agent"
                break
            if self._is_users(one):
                if reader is None or (at_import and not lasting):
                    reader = module if module == "__main__" else str(Path(file).resolve())
                lasting |= at_import
            elif reader is None and (at_import or module in ("linecache", "pdb", "bdb")):
                return  # a library that loads itself, or a traceback that quotes her code
        else:
            side = reader and "agent"  # on a thread of her own
        if side and key[0] == "file":
            self.unread.discard(key[1])
            if _written_unseen(Path(key[1]), self.started):
                self._wrote(Path(key[1]))
        self.note(str(side), *key)
        if reader and key[1] not in self.written:
            if lasting:
                led_to["file", reader][key] = now(key)
            elif side in self.found:
                read_by[side, reader][key] = self.found[side][key]

    def _is_users(self, frame: FrameType) -> bool:
        file, module = frame.f_code.co_filename, str(frame.f_globals.get("__name__"))
        if module.partition(".")[0] in self.own:
            return True
        return not (
            file.startswith("<frozen") or is_library(frame.f_globals.get("__file__") or file)
        )

    def _variable(self, name: str | None, frame: FrameType | None) -> None:
        """Only those that her own code asks for, one at a time."""
        mapping = "os", "collections.abc", "_collections_abc"
        frame = next(
            (x for x in _outwards(frame) if x.f_globals.get("__name__") not in mapping), None
        )
        if frame and name is None:
            self.copying = id(frame), frame.f_lasti
        elif frame and self.copying != (id(frame), frame.f_lasti) and self._is_users(frame):  # noqa: SIM102
            if not PLACEMENT.fullmatch(str(name)):
                self._read(("variable", str(name)), frame)

    def _event(self, event: str, arguments: tuple[Any, ...], frame: FrameType | None) -> None:
        target = arguments[event == "os.rename"]
        if event == "os.putenv":  # as after setdefault, the value that it sets is what counts
            for found in *self.found.values(), *led_to.values():
                if (key := ("variable", os.fsdecode(target))) in found:
                    found[key] = digest(os.fsdecode(arguments[1]))
        elif not isinstance(target, int) and not _is_in_rmtree(frame):
            path = Path(os.fsdecode(target or ".")).resolve()
            if event in ("os.listdir", "os.scandir"):
                self._opened(path, "folder", frame)
            elif event == "open" and not arguments[2] & WRITING:
                self._opened(path, "file", frame)
            elif "__pycache__" not in path.parts:
                self._wrote(path)

    def _wrote(self, path: Path) -> None:
        self.written |= {str(path), str(path.parent)}
        for earlier in read_by.values():
            earlier.pop(("file", str(path)), None)
            earlier.pop(("folder", str(path.parent)), None)

    def _missed(self, path: Any, frame: FrameType | None) -> None:
        """Her code has asked for a file that is not there, as by os.path.exists."""
        asking = "genericpath", "posixpath", "ntpath", "pathlib"
        callers = (
            x for x in _outwards(frame) if not str(x.f_globals.get("__name__")).startswith(asking)
        )
        if (caller := next(callers, None)) and self._is_users(caller):
            self._opened(Path(os.fsdecode(path)).resolve(), "file", caller)


def _changed_since(path: Path, moment: float) -> bool:
    return not path.exists() or path.stat().st_ctime > moment


def _written_unseen(path: Path, started: float) -> bool:
    """Compiled code, such as torch.save, raises no event. What it writes is binary, and new."""
    with contextlib.suppress(OSError):
        if path.is_file() and _changed_since(path, started):
            with path.open("rb") as file:
                return b"\0" in file.read(1024)
    return False


def _is_in_rmtree(frame: FrameType | None) -> bool:
    """It names files from their own folder, and not from the working one."""
    return frame is not None and "rmtree" in frame.f_code.co_name


def _watched_stat(path: Any, **options: Any) -> os.stat_result:
    try:
        return _STAT(path, **options)
    except FileNotFoundError:
        _tell("_missed", path)
        raise


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _tell(method: str, *arguments: Any) -> None:
    """What the watch itself reads, to hash it, is no input."""
    if _watches and not getattr(_inside, "busy", False):
        _inside.busy = True
        try:
            getattr(_watches[-1], method)(*arguments, sys._getframe(1).f_back)
        finally:
            _inside.busy = False


@functools.cache
def _install() -> None:
    """Python can remove no audit hook, and raises no event when a variable is read."""
    events = {"open", "os.listdir", "os.scandir", "os.rename", "os.mkdir", "os.remove", "os.putenv"}
    environ: Any = type(os.environ)
    read, iterate = environ.__getitem__, environ.__iter__

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in events:
            _tell("_event", event, arguments)

    def read_variable(self: Any, name: Any) -> Any:
        if isinstance(name, str | bytes):
            _tell("_variable", os.fsdecode(name))
        return read(self, name)

    def list_variables(self: Any) -> Any:
        _tell("_variable", None)
        return iterate(self)

    for abilities in os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks:
        if _STAT in abilities:
            abilities.add(_watched_stat)
    sys.addaudithook(hook)
    environ.__getitem__, environ.__iter__ = read_variable, list_variables
