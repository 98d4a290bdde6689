"""A user's code, packed to go with her runs to another machine, or to a later time.

A job may start hours after the command, when she has edited her files, or where they never were.
"""

import contextlib
import dataclasses
from dataclasses import dataclass
from pathlib import Path

import cloudpickle

from .. import __version__
from ..core.catalogue import InFile, Origin, Pickled, source_of, versions_of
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
        local, _ = source.scan()
        files = {_place(name, path): path.read_bytes() for name, path in local.items()}
        return cls(source, source.hash(), files)

    def is_in_place(self) -> bool:
        with contextlib.suppress(OSError, SyntaxError, ValueError):
            return self.source.hash() == self.code_hash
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
    agents: list[Packed | None]  # for each of its origins
    environments: list[Packed]  # that lie beside her suite
    version: str = __version__

    @classmethod
    def of(cls, entry: Entry) -> "Parcel":
        sources, origins = [source_of(one) for one in entry.code.origins], list(entry.code.origins)
        for i, (hers, source) in enumerate(zip(origins, sources, strict=True)):
            if isinstance(hers, type) and not hers.__module__.startswith("crlbench."):
                roots = source.roots if source else (str(Path.cwd()),)  # a notebook has no file
                origins[i] = Pickled(cloudpickle.dumps(hers), roots)
        code = dataclasses.replace(entry.code, origins=tuple(origins))
        agents = [Packed.of(source) if source else None for source in sources]
        return cls(
            dataclasses.replace(entry, code=code), agents, [*map(Packed.of, entry.suite.sources)]
        )

    def open(self, folder: Path) -> Entry:
        """The entry, with the files where they are if unchanged, since data may lie beside them."""
        code, suite = self.entry.code, self.entry.suite
        if self.version != __version__:
            raise RuntimeError(f"This machine has crlbench {__version__}, not {self.version}.")
        if code.is_reference and f"v{versions_of(code.load())}" != code.version:
            raise RuntimeError(f"This machine has another version of {code.name}.")

        def placed(origin: Origin, packed: Packed | None) -> Origin:
            if packed is None or packed.is_in_place():
                return origin
            source = packed.unpack(folder / "agent")
            if isinstance(origin, InFile):
                return InFile(source, source.hash(), origin.class_name)
            assert isinstance(origin, Pickled)
            return Pickled(origin.content, source.roots)

        code = dataclasses.replace(code, origins=tuple(map(placed, code.origins, self.agents)))
        if not all(packed.is_in_place() for packed in self.environments):
            for packed in self.environments:
                packed.unpack(folder / "suite")
            suite = suite.moved_to(folder / "suite")
        return dataclasses.replace(self.entry, code=code, suite=suite)
