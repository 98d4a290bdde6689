"""Finding, hashing and importing a user's agent file with the local modules that it imports."""

import ast
import contextlib
import importlib
import importlib.util
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from .errors import UsageError
from .files import digest, refuse_oversized
from .hashing import hash_file
from .libraries import is_library
from .remembered import files_behind, forget, was_watched

MAX_SOURCE_BYTES = 10_000_000
STARTED = time.time()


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

    def scan(self) -> tuple[dict[str, Path], set[str]]:
        """Its local modules, and every package that they may import."""
        local, packages = {self.module: self.path}, set()
        for name in (pending := [self.module]):
            for imported in _imports(name, local[name], local[name].read_bytes()):
                top, *rest = imported.split(".")
                packages.add(top)
                if imported in local or top == "crlbench" or top in sys.stdlib_module_names:
                    continue
                path = next(_files(_top_level(top, self.roots), rest), None)
                if path and (top == self.module.split(".")[0] or not is_library(path)):
                    local[imported] = path
                    pending.append(imported)
        return local, packages

    def hash(self) -> str:
        """Of the code in its own folders, which does not depend on what else has been imported."""
        files = self.scan()[0].values()
        return digest(sorted(hash_file(x) for x in files if any(map(x.is_relative_to, self.roots))))


Sources = tuple[tuple[Source, str], ...]  # each with its hash
_active: dict[Sources, tuple[list[ModuleType], set[Path], list[str]]] = {}


def load(sources: Sources) -> list[ModuleType]:
    """Import the code that has these hashes, in place of any agent's code imported before."""
    modules = _active[sources][0] if sources in _active else []
    if modules and all(sys.modules.get(module.__name__) is module for module in modules):
        return modules
    for source, expected in sources:
        if source.hash() != expected:
            raise UsageError(
                f"{source.path} or a module that it imports changed during the command."
            )
    # Two agents may each have their own utils.py. What she has imported herself is left to her.
    for _, files, added in _active.values():
        forget(filter(was_watched, files_behind(files)))
        sys.path[:] = [folder for folder in sys.path if folder not in added]
    _active.clear()
    before, files, loaded = set(sys.path), set[Path](), {}
    for source in dict(sources):
        sys.path[:] = [*source.roots, *(x for x in sys.path if x not in source.roots)]
        name, (local, _) = source.module, source.scan()
        if name in sys.stdlib_module_names or _held_by_package(name, source.path):
            local[name := f"{name}_agent"] = local.pop(source.module)
        # Modules that are as their files have them stay, with whatever she has set in them.
        if not all(_is_current(one, path) for one, path in local.items() if one in sys.modules):
            for stale in local:
                sys.modules.pop(stale, None)
        importlib.invalidate_caches()
        loaded[source] = sys.modules.get(name) or _import(name, source.path)
        files |= set(local.values())
    added = [folder for folder in sys.path if folder not in before]
    _active[sources] = [loaded[source] for source, _ in sources], files, added
    return _active[sources][0]


def _is_current(name: str, path: Path) -> bool:
    """Whether the loaded module is this file, unedited since. Its bytecode dates its import."""
    facts = vars(sys.modules[name])
    if Path(facts.get("__file__") or "").resolve() != path.resolve():
        return False
    cached = Path(facts.get("__cached__") or "")
    imported = cached.stat().st_mtime if cached.is_file() else STARTED
    return was_watched(str(path.resolve())) or path.stat().st_mtime <= imported


def _import(name: str, path: Path) -> ModuleType:
    if (path.parent / "__init__.py").is_file():
        return importlib.import_module(name)
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _held_by_package(name: str, path: Path) -> bool:
    """Whether an installed package, or crlbench itself, already goes by this name."""
    file = getattr(sys.modules.get(name), "__file__", None)
    return name == "crlbench" or (
        bool(file) and Path(str(file)) != path and is_library(Path(str(file)))
    )


def _imports(name: str, path: Path, text: bytes) -> Iterator[str]:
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
