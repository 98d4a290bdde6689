"""A user's code, packed to go with her runs to another machine, or to a later time.

A job may start hours after the command, when she has edited her files, or where they never were.
"""

import contextlib
import dataclasses
import inspect
from dataclasses import dataclass
from pathlib import Path

import cloudpickle

from .. import __version__
from ..core.catalogue import Form, Pickled, versions_of
from ..core.run import Entry
from ..core.user_code import Source


@dataclass(frozen=True)
class Packed:
    """A module with the local modules that it imports."""

    source: Source
    code_hash: str
    files: dict[str, bytes]  # by their paths from the root of the import path

    @classmethod
    def of(cls, source: Source) -> "Packed":
        code_hash, local, _ = source.scan()
        files = {_place(name, path): path.read_bytes() for name, path in local.items()}
        return cls(source, code_hash, files)

    def is_in_place(self) -> bool:
        with contextlib.suppress(OSError, SyntaxError, ValueError):
            return self.source.scan()[0] == self.code_hash
        return False

    def unpack(self, folder: Path) -> Source:
        for name, content in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        module = self.source.module
        return Source(module, folder / _place(module, self.source.path), (str(folder),))


def _place(module: str, path: Path) -> str:
    return module.replace(".", "/") + ("/__init__.py" if path.name == "__init__.py" else ".py")


@dataclass(frozen=True)
class Parcel:
    entry: Entry
    agent: Packed | None
    environments: list[Packed]  # that lie beside her suite
    version: str = __version__

    @classmethod
    def of(cls, entry: Entry) -> "Parcel":
        code, agent = entry.code, None
        if isinstance(code.origin, Source):
            agent = Packed.of(code.origin)
        elif isinstance(hers := code.origin, type) and not hers.__module__.startswith("crlbench."):
            file = getattr(inspect.getmodule(hers), "__file__", None)  # a notebook has none
            agent = Packed.of(Source.of_file(Path(file))) if file else None
            roots = agent.source.roots if agent else (str(Path.cwd()),)
            code = dataclasses.replace(code, origin=Pickled(cloudpickle.dumps(hers), roots))
        beside = (Source.beside(module, entry.suite.path.parent) for module in entry.suite.code)
        environments = [Packed.of(source) for source in beside if source]
        return cls(dataclasses.replace(entry, code=code), agent, environments)

    def open(self, folder: Path) -> Entry:
        """The entry, with the files where they are if unchanged, since data may lie beside them."""
        code, suite = self.entry.code, self.entry.suite
        if self.version != __version__:
            raise RuntimeError(f"This machine has crlbench {__version__}, not {self.version}.")
        if isinstance(code.origin, Form) and f"v{versions_of(code.load())}" != code.version:
            raise RuntimeError(f"This machine has another version of {code.name}.")
        if self.agent and not self.agent.is_in_place():
            origin: Source | Pickled = self.agent.unpack(folder / "agent")
            if isinstance(code.origin, Pickled):
                origin = Pickled(code.origin.content, origin.roots)
            code = dataclasses.replace(code, origin=origin)
        if not all(packed.is_in_place() for packed in self.environments):
            for packed in self.environments:
                packed.unpack(folder / "suite")
            suite = suite.moved_to(folder / "suite")
        return dataclasses.replace(self.entry, code=code, suite=suite)
