"""Telling a user's own code from the libraries that it uses."""

import contextlib
import functools
import os
import site
import sys
import sysconfig
from importlib import metadata
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
# In a clone, the agents and suites lie beside the package.
OURS = PACKAGE, *(PACKAGE.with_name(name) for name in ("agents", "suites"))
# The harness imports these itself, so they can never be imported afresh as a user's modules are.
DEPENDENCIES = {"gymnasium", "numba", "numpy", "polars", "pyarrow", "scipy", "torch"}


@functools.cache
def _folders() -> list[Path]:
    folders = *site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")
    return [*(Path(folder).resolve() for folder in folders), *OURS]


@functools.lru_cache(100_000)
def is_library(file: str | Path) -> bool:
    """Whether it was installed: in this environment, or in a folder that is on PYTHONPATH."""
    path = Path(file).resolve()
    if any(path.is_relative_to(folder) for folder in _folders()):
        return True
    return any(
        top.name in ("site-packages", "dist-packages")
        or (top.name in DEPENDENCIES and (top / "__init__.py").is_file())
        or top.name in _installed_in(top.parent)
        for top in (path, *path.parents)
    )


@functools.cache
def _installed_in(folder: Path) -> set[str]:
    """What `pip install --target` has put there. An editable install leaves no such record."""
    records = (record.read_text("utf-8") for record in folder.glob("*.dist-info/RECORD"))
    return {line.split(",")[0].split("/")[0] for text in records for line in text.splitlines()}


def entry_points(group: str) -> metadata.EntryPoints:
    """Reading every package's record is slow, so it is done again only after an install."""
    records = []
    for folder in sys.path:
        with contextlib.suppress(OSError), os.scandir(folder or ".") as files:
            records += [(x.path, x.inode()) for x in files if x.name.endswith("-info")]
    return _entry_points(group, tuple(records))


@functools.lru_cache(32)
def _entry_points(group: str, records: object) -> metadata.EntryPoints:
    return metadata.entry_points(group=group)


def is_users(module: str | None) -> bool:
    """Whether the module of this name holds a user's own code. A notebook's has no file."""
    top = (module or "__main__").partition(".")[0]
    found = sys.modules.get(module or "")
    if file := getattr(found, "__dict__", {}).get("__file__"):
        return not is_library(file)
    return top == "__main__" or not (
        top in ("crlbench", *sys.stdlib_module_names) or (top != module and not is_users(top))
    )
