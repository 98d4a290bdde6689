"""Which runs may share a board: those made from the same environment, and in an entry, agent."""

from collections import defaultdict
from pathlib import Path

import polars as pl

from ..core.inputs import Inputs, differing, on_disk
from ..core.suite import Suite


def made_alike(runs: pl.DataFrame, suite: Suite) -> tuple[pl.DataFrame, list[str]]:
    """The runs that agree with the environment's files as they are now, and in all else with the
    newest run; and the inputs in which the others differ."""
    recorded = runs.filter(pl.col("inputs") != "{}").select("entry_id", "inputs", "file")
    parsed = {text: Inputs.from_text(text) for text in recorded["inputs"].unique()}
    names = {name for inputs in parsed.values() for name in inputs.environment}
    environment = on_disk(names, suite.path.parent)
    agents: defaultdict[str, dict[str, str]] = defaultdict(dict)
    left_out, reasons = {}, []
    for entry, text, _ in sorted(recorded.rows(), key=lambda row: -_modified(row[2])):
        if (entry, text) not in left_out:
            inputs = parsed[text]
            found = differing(inputs.environment, environment) + differing(
                inputs.agent, agents[entry]
            )
            left_out[entry, text] = bool(found)
            reasons += found
            if not found:
                environment, agents[entry] = (
                    inputs.environment | environment,
                    inputs.agent | agents[entry],
                )
    kept = [not left_out.get(key) for key in runs.select("entry_id", "inputs").iter_rows()]
    return runs.filter(pl.Series(kept, dtype=pl.Boolean)), reasons


def _modified(file: str) -> int:
    return Path(file).stat().st_mtime_ns if Path(file).exists() else 0
