"""`submit`: put an entry, with its card, into a checkout's leaderboards."""

import json
import shlex
from collections.abc import Collection
from itertools import groupby
from pathlib import Path

import polars as pl
import pyarrow.compute as pc
from pydantic import ValidationError

from ..core.errors import UsageError
from ..core.files import explain, require_writable, slug, write_text
from ..core.suite import Suite
from ..core.suite_files import list_suites, load_suite
from ..results import store
from ..results.cards import Card, command_of, read_card, write_card
from ..results.tables import agree, read_files, read_rows, unnest
from ..scoring.board import Row
from .leaderboard import Folders, leaderboard
from .verify import TABLE, expected_table, leaderboards_in


def submit(
    entry: str,
    suite: str | Path | Suite,
    *,
    authors: str,
    link: str = "",
    description: str = "",
    tuning: str = "",
    name: str | None = None,
    budget: str = "quick",
    results: Folders = None,
    to: str | Path = ".",
    incomplete: bool = False,
    replace: bool = False,
) -> list[Path]:
    """Write the entry's runs, its card and the board's new table, and give those files."""
    suite = load_suite(suite)
    if suite.path not in [installed.path for installed in list_suites(every_version=True)]:
        raise UsageError(f"{suite.source} is not an installed suite, so it has no public board.")
    board = leaderboard(suite, budget=budget, results=results, published=False)
    row = board.find(entry)
    if row.status == "unofficial":
        raise UsageError(f"{row.label} was run with --steps-per-task, and cannot be published.")
    root, name = leaderboards_in(Path(to)), (name or row.label).strip()
    path = suite.board_folder(root, budget) / f"{slug(name)}.parquet"
    files, earlier = _files(row), _published_card(row, path, replace)
    if earlier:  # of a run that is in two files, the first one's counts
        if not (replace or agree(row.results(), read_files([path]))):
            raise UsageError(
                f"Some of your runs of {row.label} have other measurements than those in {path}.\n"
                "Give --replace to publish yours in their place, or leave yours out."
            )
        files = [*files, path] if replace else [path, *files]
        runs = pl.DataFrame(read_rows(files)).unique("run_id", keep="first", maintain_order=True)
        both = leaderboard(suite, budget=budget, results=unnest(runs), published=False)
        row = both.find(earlier.entry_id)
    told = {"link": link.strip(), "description": description.strip()}
    told["tuning"] = _tuning(row, tuning.strip())
    if earlier and not replace:  # what she does not say again stands
        told = {key: text or getattr(earlier, key) for key, text in told.items()}
        told["tuning"] = told["tuning"] if tuning.strip() else earlier.tuning
    official = row.scores.filter("on_grid")
    held = list(official.select("sequence", "seed").iter_rows())
    missing = [pair for pair in suite.grid(budget) if pair not in held]
    if missing and not (incomplete and held):
        raise UsageError(f"{_lacking(row, missing)}\nMake them with: {_command(row, suite)}")
    try:
        card = Card(
            name=name,
            authors=authors.strip(),
            **told,
            needs=row.fact("needs"),
            command=_command(row, suite, held if missing else ()),
            entry_id=row.fact("entry_id"),
            incomplete=bool(missing),
        )
    except ValidationError as error:
        raise UsageError(f"The card's {explain(error, Card)}") from None

    require_writable(path.parent)
    rows = read_rows(files)
    rows = rows.take(pc.index_in(official["run_id"].to_list(), rows["run_id"]))
    for column in ("agent_source", "overrides"):  # one entry may have been asked for in two ways
        same = [[row.fact(column)] * len(rows)]
        rows = rows.set_column(rows.column_names.index(column), column, same)
    write_card(path, card)
    store.write(rows.drop_columns("file"), path)
    write_text(path.parent / TABLE, expected_table(root, suite, budget))
    return [path, path.with_suffix(".toml"), path.parent / TABLE]


def _files(row: Row) -> list[Path]:
    return [Path(file) for file in row.scores["file"].unique(maintain_order=True)]


def _published_card(row: Row, path: Path, replace: bool) -> Card | None:
    """If `path` already holds this entry. Refuses a name that is taken, and a second name."""
    cards = {other: read_card(other) for other in path.parent.glob("*.parquet")}
    same = [other for other, card in cards.items() if card.entry_id == row.fact("entry_id")]
    if path in cards and path not in same and not replace:
        raise UsageError(
            f"{path} already holds another entry, {cards[path].name!r}.\n"
            "Publish yours under another --name, or give --replace."
        )
    for other in set(same) - {path}:
        raise UsageError(f"These runs are already published as {cards[other].name!r}, in {other}.")
    return cards[path] if same else None


def _lacking(row: Row, missing: list[tuple[int, int]]) -> str:
    listed = "; ".join(
        f"seed {seed}, sequences {', '.join(str(sequence) for sequence, _ in pairs)}"
        for seed, pairs in groupby(missing, key=lambda pair: pair[1])
    )
    way_out = " --incomplete publishes it unranked." if row.scores["on_grid"].any() else ""
    return f"{row.label} lacks {len(missing)} runs: {listed}.{way_out}"


def _command(row: Row, suite: Suite, pairs: Collection[tuple[int, int]] = ()) -> str:
    return shlex.join(command_of(row.scores.row(0, named=True), suite.full_name, pairs))


def _tuning(row: Row, declared: str) -> str:
    """What the authors declare, and the most that `tune` had spent before any of the runs."""
    spent = max(map(json.loads, row.scores["tuning"]), key=lambda one: one.get("steps", 0))
    recorded = "None recorded by crlbench tune."
    if spent.get("runs"):
        recorded = "crlbench tune: {trials:,} settings, {runs:,} runs, {steps:,} steps.".format(
            **spent
        )
    return f"{declared} {recorded}" if declared and spent.get("runs") else declared or recorded
