"""Which stored entries were made by the code that is here now. None of the user's is run."""

import contextlib
import json
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl

from ..core.catalogue import find_agent, list_agents, load_agent, parts_of
from ..core.errors import UsageError
from ..core.inputs import Inputs, agree, present
from ..core.settings import resolve, without_neutral
from ..core.suite import Suite
from ..core.suite_files import load_suite
from ..core.user_code import Source

# Entries that agree in these were asked for in the same way.
REQUEST = ["suite", "suite_version", "suite_hash", "budget", "agent", "overrides"]
FACTS = [*REQUEST, "entry_id", "agent_source", "agent_class", "agent_code", "settings", "inputs"]
Facts = Mapping[str, Any]


def superseded(runs: pl.DataFrame, suite: Suite | None = None) -> dict[str, str]:
    """For each entry whose code has since changed, the id of the one that has taken its place.

    That one has the same name and settings, and was made by the present code. An entry with no
    such successor is not here, nor is one whose code cannot be found.
    """
    requests: defaultdict[tuple[Any, ...], dict[str, list[Facts]]] = defaultdict(dict)
    for run in runs.select(FACTS).unique(maintain_order=True).iter_rows(named=True):
        settings = json.dumps(json.loads(run["overrides"]), sort_keys=True)
        key = (*(run[name] for name in REQUEST[:-1]), settings, _place(run["agent_source"]))
        requests[key].setdefault(run["entry_id"], []).append(run)
    found: dict[str, str] = {}
    for entries in (entries for entries in requests.values() if len(entries) > 1):
        standing = {key: _is_present(facts, suite) for key, facts in entries.items()}
        if successor := next((key for key in entries if standing[key]), None):
            found |= {key: successor for key in entries if standing[key] is False}
    return found


def _place(agent: str) -> tuple[Path | str, ...]:
    """The same for ./a.py:A as for a.py:A."""
    return tuple(Path(x).expanduser().resolve() if ".py:" in x else x for x in parts_of(agent))


def _is_present(runs: list[Facts], suite: Suite | None) -> bool | None:
    """None if that cannot be known."""
    parts, installed = parts_of(runs[0]["agent_source"]), list_agents()
    own = [part.rpartition(":")[0] for part in parts if not installed.get(part)]
    with contextlib.suppress(UsageError):
        if not own:
            return _is_todays_reference(runs[0], suite)
        if own[0].endswith(".py"):
            return _has_these_files(runs, Source.of_file(Path(own[0]).expanduser()).path.parent)
        if own[0] not in ("", "__main__"):  # a notebook's class has no file to compare
            return _has_these_files(runs, Source.of_module(own[0]).path.parent)
    return None


def _has_these_files(runs: list[Facts], root: Path) -> bool | None:
    """An environment variable is more often an ablation than an edit, so it makes nothing old."""
    if all(run["inputs"] == "{}" for run in runs):  # as in 0.2.0, and never reused
        return False
    files = {
        (name, then)
        for inputs in (Inputs.from_text(run["inputs"]) for run in runs)
        for name, then in inputs.agent.items()
        if name.startswith(("file ", "folder ")) and name not in inputs.written
    }
    return all(agree(str(present(name, root)), then) for name, then in files) if files else None


def _is_todays_reference(run: Facts, suite: Suite | None) -> bool | None:
    suite = suite or load_suite(f"{run['suite']}@{run['suite_version']}")
    then = run["agent_class"], run["agent_code"], json.loads(run["settings"])
    if suite.roots:  # the id then holds a hash in place of the version
        return None
    for actions in [suite.actions] if suite.actions else ["discrete", "continuous"]:
        with contextlib.suppress(UsageError):
            code = load_agent(find_agent(run["agent_source"], suite, actions), suite)
            scope, cls = f"{suite.preset_name}/{run['budget']}", code.load()
            settings = without_neutral(cls, resolve(cls, scope, json.loads(run["overrides"])))
            if then == (code.class_name, code.version, json.loads(json.dumps(settings))):
                return True
    return False
