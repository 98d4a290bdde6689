"""What a run was made from, beyond its settings and its suite's declaration.

An input has a name, such as "file weights.json", "variable LR", "package minigrid" or "value
MyAgent.rate", and a hash. A path starts from the folder of the agent's file, or of the suite's.
"""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from .files import digest
from .hashing import ABSENT, hash_file, hash_folder, hash_package

SIDES = "agent", "environment"
# It starts the hash of a value that is as its file made it. Such a value may be a time or a random
# draw, and the file is an input already, so two of them always agree.
UNEDITED = "~"


@dataclass
class Inputs:
    agent: dict[str, str] = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict)
    written: list[str] = field(default_factory=list)  # read too, but the run's own, as a log is

    def side(self, name: str) -> dict[str, str]:
        return getattr(self, name)

    def text(self) -> str:
        return json.dumps({key: x for key, x in vars(self).items() if x}, sort_keys=True)

    @classmethod
    def from_text(cls, text: str | None) -> "Inputs":
        """Runs of the built-in agents on the built-in suites have none."""
        found = json.loads(text or "{}")
        agent, environment = (dict(found.get(side, {})) for side in SIDES)
        return cls(agent, environment, list(found.get("written", ())))


def agree(a: str, b: str) -> bool:
    return a.lstrip(UNEDITED) == b.lstrip(UNEDITED) or a[:1] == b[:1] == UNEDITED


def differing(a: Mapping[str, str], b: Mapping[str, str]) -> list[str]:
    """The inputs that both have, and that are not the same."""
    return [name for name in a if name in b and not agree(a[name], b[name])]


def present(name: str, root: Path) -> str | None:
    """An input's hash as things stand, if that can be known without running anything."""
    kind, _, what = name.partition(" ")
    if kind in ("file", "folder"):
        return (hash_file if kind == "file" else hash_folder)(root / what)
    if kind == "variable":
        return digest(os.environ.get(what))
    return hash_package(what) if kind == "package" and what.isidentifier() else None


def on_disk(names: Iterable[str], root: Path) -> dict[str, str]:
    """Those that are here. Results must also open on a machine that lacks their environment."""
    found = {name: present(name, root) for name in names if not name.startswith("variable ")}
    return {name: x for name, x in found.items() if x is not None and x != ABSENT}


def listed(names: Iterable[str], most: int = 3) -> str:
    """For a message. Where a file has changed, its values say nothing more."""
    ordered = sorted(set(names))
    ordered = [name for name in ordered if not name.startswith("value ")] or ordered
    more = f" and {len(ordered) - most} more" if len(ordered) > most else ""
    return ", ".join(f"the {name}" for name in ordered[:most]) + more
