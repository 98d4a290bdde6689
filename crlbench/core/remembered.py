"""What this process has imported and read for a user, which a later run would not repeat."""

import importlib
import os
import sys
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from .inputs import present
from .libraries import is_library

Key = tuple[str, str]  # an input's kind, and its name or its whole path

# A module is imported once in a process, but is an input of every run that uses it.
led_to: defaultdict[Key, dict[Key, str]] = defaultdict(dict)  # by file: what importing it read
# A cache may spare a later run what the code in a file has read, so that run inherits it. The
# files that settings name are left out, since each run notes its own.
read_by: defaultdict[tuple[str, str], dict[Key, str]] = defaultdict(dict)  # by side and file
named: set[str] = set()


def now(key: Key) -> str:
    """The input's present hash."""
    return present(" ".join(key), Path()) or ""


def reserve_named(value: Any) -> list[str]:
    """The files that the text in these settings or kwargs names."""
    if isinstance(value, dict | list | tuple):
        inner = value.values() if isinstance(value, dict) else value
        return [file for one in inner for file in reserve_named(one)]
    found = [str(Path(value).resolve())] if isinstance(value, str) and os.path.isfile(value) else []  # noqa: PTH113
    named.update(found)
    return found


def forget_changed() -> None:
    """If anything has changed that the watched imports read, let them all be imported afresh."""
    held = (item for found in [*led_to.values(), *read_by.values()] for item in found.items())
    if any(now(key) != x for key, x in held):
        forget([file for _, file in led_to if was_watched(file)])
        led_to.clear()
        read_by.clear()


def was_watched(file: str) -> bool:
    """Whether this module was imported under a watch, and so not by the user herself."""
    return ("file", file) in led_to.get(("file", file), {})


def forget(files: Iterable[str]) -> None:
    files, names = set(files), []
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and not is_library(file) and str(Path(file).resolve()) in files:
            names.append(name)
    for name in names:
        parent, _, child = name.rpartition(".")
        del sys.modules[name]
        getattr(sys.modules.get(parent), "__dict__", {}).pop(child, None)
    for file in files:
        led_to.pop(("file", file), None)
    importlib.invalidate_caches()


def files_behind(paths: Iterable[Path]) -> set[str]:
    """These files, and all the modules that they have imported under a watch."""
    found = [("file", str(path.resolve())) for path in paths]
    for key in found:
        found += led_to.get(key, {}).keys() - found
    return {what for kind, what in found if kind == "file"}
