"""Whether the runs in a results folder were made from what is there now.

Some inputs show only once a run reads them. So an entry takes the id of stored runs whose every
input is unchanged, and otherwise gets a new one, from the inputs that it knows to differ.
"""

import dataclasses
import functools
import json
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ..core.errors import RunError
from ..core.files import digest, slug
from ..core.inputs import SIDES, UNEDITED, Inputs, agree, differing, listed, present
from ..core.run import Entry
from ..results import store

FACTS = [
    "entry_id", "agent", "agent_source", "agent_class", "agent_code", "needs", "settings",
    "suite_hash", "official", "inputs",
]  # fmt: skip


def settled(entry: Entry, out: Path) -> Entry:
    """The entry, with the id under which its runs belong in `out`. Says what has changed."""
    kin = _kin(entry, out)
    same_suite = [runs for runs in kin if runs[0]["suite_hash"] == entry.suite_hash]
    changes = [changed(entry, [run["inputs"] for run in runs]) for runs in same_suite]
    for runs, found in zip(same_suite, changes, strict=True):
        if not found:
            return dataclasses.replace(entry, agent_code=runs[0]["agent_code"])
    if changes:
        reason = f"{listed(changes[0])} changed"
        if same_suite[0][0]["inputs"] == "{}":
            reason = "they do not record what they were made from"
    elif entry.official and any(runs[0]["official"] for runs in kin):
        reason = f"the suite {entry.suite.source} changed"
    else:
        return entry
    text = f"{entry.label}: the earlier runs in {out} are not reused, because {reason}."
    if any(runs[0]["agent_source"] == entry.code.given for runs in kin):
        print("".join(char if char.isprintable() else "?" for char in text), file=sys.stderr)
    while entry.id in [runs[0]["entry_id"] for runs in same_suite]:
        entry = dataclasses.replace(entry, agent_code=digest(entry.agent_code, changes[0]))
    return entry


def changed(entry: Entry, stored: Sequence[str]) -> dict[str, str]:
    """The present hash of each input that is not as these runs had it, or that they lacked."""
    runs, found = [Inputs.from_text(text) for text in set(stored)], {}
    for side, root in entry.roots.items():
        planned = entry.inputs.side(side)
        for run in runs:
            had = run.side(side)
            for name in (planned.keys() | had.keys()) - set(run.written):
                now = planned.get(name) or present(name, root)
                if now is None or (name not in had and now.startswith(UNEDITED)):
                    continue
                if name not in had or not agree(now, had[name]):
                    found[name] = now
    return found


def require_alike(runs: Iterable[tuple[str, str, str]]) -> None:
    """Of runs that were made together, given as their label, entry id and inputs."""
    seen: defaultdict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for label, entry_id, text in set(runs):
        for side in SIDES:
            inputs = Inputs.from_text(text).side(side)
            if names := differing(inputs, seen[entry_id, side]):
                raise RunError(
                    f"The runs of {label} cannot be pooled, because {listed(names)} changed "
                    "while they were made. Repeat the command to make them all alike."
                )
            seen[entry_id, side] |= inputs


def _kin(entry: Entry, out: Path) -> list[list[dict[str, Any]]]:
    """The runs of each stored entry that has this one's name and settings, the newest first."""
    wanted = (
        entry.label,
        entry.code.class_name,
        entry.needs,
        json.loads(json.dumps(entry.identifying)),
    )
    folders = entry.folder(out).parent.glob(f"{slug(entry.label)}-{'?' * len(entry.id)}")
    found = []
    for folder in sorted(folders, key=lambda one: -one.stat().st_mtime_ns) if entry.roots else ():
        runs = (_facts(path, path.stat().st_mtime_ns) for path in folder.glob("[!.]*.parquet"))
        first = next(runs, None)
        if first and wanted == (
            first["agent"], first["agent_class"], first["needs"], json.loads(first["settings"])
        ):  # fmt: skip
            found.append([first, *runs])
    return found


@functools.lru_cache(100_000)
def _facts(path: Path, modified: int) -> dict[str, Any]:
    return store.read(path).select(FACTS).to_pylist()[0]
