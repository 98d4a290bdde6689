"""Finding, hashing and importing a user's agent file with the local modules that it imports."""

import ast
import contextlib
import functools
import importlib
import importlib.util
import site
import sys
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from .errors import UsageError
from .files import digest, refuse_oversized

MAX_SOURCE_BYTES = 10_000_000


@dataclass(frozen=True)
class Source:
    """A module, and the folders that lead the import path while it is in use."""

    module: str
    path: Path
    roots: tuple[str, ...]

    @classmethod
    def of_file(cls, path: Path) -> "Source":
        refuse_oversized(path, MAX_SOURCE_BYTES)
        path = path.resolve()
        root, parts = path.parent, [] if path.stem == "__init__" else [path.stem]
        while (root / "__init__.py").is_file():
            root, parts = root.parent, [root.name, *parts]
        roots = (str(root), str(path.parent), str(Path.cwd()))
        return cls(".".join(parts), path, tuple(dict.fromkeys(roots)))

    @classmethod
    def of_module(cls, module: str) -> "Source":
        roots = (str(Path.cwd()),)
        top, *rest = module.split(".")
        path = next(_files(_top_level(top, roots), rest), None)
        if path is None:
            raise UsageError(f"There is no module {module!r} here or installed.")
        return cls(module, path, roots)

    @classmethod
    def beside(cls, module: str, folder: Path) -> "Source | None":
        """The module, if it lies in this folder."""
        path = next(_files([folder], module.split(".")), None)
        return cls(module, path, (str(folder),)) if path else None

    def scan(self) -> tuple[str, dict[str, Path], set[str]]:
        """The hash of the code, its local modules, and every package that they import."""
        local, packages, texts = {self.module: self.path}, set(), {}
        pending = [self.module]
        while pending:
            name = pending.pop()
            texts[name] = importlib.util.decode_source(local[name].read_bytes())
            for imported in _imports(name, local[name], texts[name]):
                top, *rest = imported.split(".")
                packages.add(top)
                if imported in local or top == "crlbench" or top in sys.stdlib_module_names:
                    continue
                path = next(_files(_top_level(top, self.roots), rest), None)
                if path and (top == self.module.split(".")[0] or not is_installed(path)):
                    local[imported] = path
                    pending.append(imported)
        return digest(sorted(texts.values())), local, packages

    def load(self, expected_hash: str) -> ModuleType:
        """Import the code that has this hash, in place of any user's code imported before."""
        if (self, expected_hash) in _active:
            return _active[self, expected_hash][0]
        found, local, _ = self.scan()
        if found != expected_hash:
            raise UsageError(f"{self.path} or a module that it imports changed during the command.")
        # Two agents may each have their own utils.py, and an edited file must be read again.
        for _, names, roots in _active.values():
            for root in set(roots) & set(sys.path):
                sys.path.remove(root)
            for name in names:
                sys.modules.pop(name, None)
        _active.clear()
        sys.path[:0] = self.roots  # ahead of all else, as when the code was hashed
        name = self.module
        if name in sys.stdlib_module_names or _held_by_package(name, self.path):
            name = f"{name}_agent"
        names = [name, *local.keys() - {self.module}]
        for stale in names:
            sys.modules.pop(stale, None)
        for path in local.values():  # bytecode is trusted by the second, so it can be stale
            with contextlib.suppress(OSError):
                Path(importlib.util.cache_from_source(str(path))).unlink()
        importlib.invalidate_caches()
        module = _import(name, self.path)
        _active[self, expected_hash] = (module, names, self.roots)
        return module


_active: dict[tuple[Source, str], tuple[ModuleType, list[str], tuple[str, ...]]] = {}


def _import(name: str, path: Path) -> ModuleType:
    if (path.parent / "__init__.py").is_file():
        return importlib.import_module(name)
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _held_by_package(name: str, path: Path) -> bool:
    """Whether an installed package, or crlbench itself, already goes by this name."""
    file = getattr(sys.modules.get(name), "__file__", None)
    return name == "crlbench" or (
        bool(file) and Path(str(file)) != path and is_installed(Path(str(file)))
    )


def _imports(name: str, path: Path, text: str) -> Iterator[str]:
    """Every module that the text may import, those inside functions and parent packages too."""
    package = name if path.name == "__init__.py" else name.rpartition(".")[0]
    targets = [package]
    for node in ast.walk(ast.parse(text, str(path))):
        if isinstance(node, ast.Import):
            targets += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            with contextlib.suppress(ImportError):
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                targets += [f"{base}.{alias.name}" for alias in node.names]
    for parts in (target.split(".") for target in targets if target):
        yield from (".".join(parts[: i + 1]) for i in range(len(parts)))


def _top_level(name: str, roots: tuple[str, ...]) -> list[Path]:
    """Where a top-level module may lie, without its suffix. Imports nothing."""
    places = [Path(root) / name for root in roots]
    with contextlib.suppress(ImportError, ValueError):
        if spec := importlib.util.find_spec(name):
            folders = spec.submodule_search_locations
            places += map(Path, folders or [(spec.origin or name).removesuffix(".py")])
    return places


def _files(places: list[Path], parts: list[str]) -> Iterator[Path]:
    for stem in (place.joinpath(*parts) for place in places):
        yield from (p for p in (stem / "__init__.py", Path(f"{stem}.py")) if p.is_file())


@functools.cache
def _libraries() -> list[str]:
    return [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]


def is_installed(path: Path) -> bool:
    return any(path.is_relative_to(folder) for folder in _libraries())
