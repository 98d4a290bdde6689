"""`leaderboard`: the published entries beside the user's own."""

import typing
from collections.abc import Collection, Iterable, Mapping, Sequence
from importlib import resources
from pathlib import Path

import polars as pl
from pydantic import ByteSize, TypeAdapter, ValidationError

from ..core.errors import UsageError, unknown
from ..core.protocol import Needs
from ..core.suite import Suite
from ..core.suite_files import load_suite
from ..reports import render
from ..reports.data import records
from ..reports.tables import size_text
from ..results.tables import Results, load_results, read_files, result_files
from ..scoring.board import Board, add_runs, label_rows, other_boards
from ..scoring.caveats import caveats, listed
from ..scoring.constants import task_constants
from ..scoring.ranking import rank_rows
from ..scoring.statistics import Statistic

Folders = str | Path | Iterable[str | Path] | Results | None


class Leaderboard(Board):
    """A board that can show itself."""

    def render(
        self,
        format: str = "table",
        *,
        columns: Sequence[str] = (),
        label: str | None = None,
        caption: str | None = None,
    ) -> str:
        """As "table", "markdown", "csv", "json", "latex" or "html".

        The keywords are for LaTeX. Each of `columns` is a key of the JSON form, or "KEY=TITLE".
        """
        columns = [columns] if isinstance(columns, str) else columns
        return render(self, format, columns=columns, label=label, caption=caption)

    def to_polars(self) -> pl.DataFrame:
        """One row an entry, with the columns of the CSV and JSON forms."""
        return pl.DataFrame(records(self), infer_schema_length=None)

    def __repr__(self) -> str:
        return self.render()


def published_folder() -> Path:
    return Path(str(resources.files("crlbench.leaderboards")))


def leaderboard(
    suite: str | Path | Suite,
    *,
    budget: str = "quick",
    results: Folders = None,
    published: str | Path | bool = True,
    agents: str | Collection[str] = (),
    needs: str | Collection[str] = (),
    pairs: Collection[tuple[int, int]] | None = None,
    max_state: int | str | None = None,
    names: Mapping[str, str] | None = None,
    statistic: Statistic = "mean",
    further: bool = False,
) -> Leaderboard:
    """The published entries beside those in `results`, which is ./results by default.

    `published` may name a checkout's leaderboards folder. `agents` keeps only those entries,
    `needs` those that are told such things, and `pairs` the runs with those sequences and seeds.
    `max_state` keeps those whose measured state is no larger: bytes, or a size such as "20MB".
    `names` gives entries other names to be shown under.
    """
    suite = load_suite(suite)
    needs = [needs] if isinstance(needs, str) else needs
    for kind, values, known in ("needs", needs, Needs), ("statistic", [statistic], Statistic):
        for value in values:
            if value not in typing.get_args(known):
                raise unknown(kind, value, typing.get_args(known))
    board = Leaderboard(suite, budget, task_constants(suite, budget), [], [], statistic, further)
    if published:
        root = published_folder() if published is True else Path(published)
        files = _published_files(suite, budget, root)
        add_runs(board, read_files(files), pairs, published=True)
        for other, advice in () if files else other_boards(suite, budget):
            if _published_files(other, budget, root):
                board.notes.append(f"Version {other.version} has published entries. {advice}")
    add_runs(board, local_results(results), pairs, published=False)
    board.rows = [row for row in board.rows if not needs or row.fact("needs") in needs]
    label_rows(board.rows)
    if agents:
        named = [agents] if isinstance(agents, str) else agents
        board.rows = list(dict.fromkeys(map(board.find, named)))
    board.asides = list(board.notes)
    _rename(board, names or {})
    if max_state is not None:
        _keep_within(board, max_state)
    rank_rows(board)
    board.notes = caveats(board) + board.notes
    return board


def _published_files(suite: Suite, budget: str, root: Path) -> list[Path]:
    folder = suite.board_folder(root, budget)
    return result_files(folder) if folder.is_dir() else []


def _rename(board: Board, names: Mapping[str, str]) -> None:
    for row, name in [(board.find(entry), name.strip()) for entry, name in names.items()]:
        if not name:
            raise UsageError(f"The new name of {row.label} is empty.")
        row.label = name
        row.card = row.card and row.card.model_copy(update={"name": name})
    labels = [row.label for row in board.rows]
    for name in names.values():
        if labels.count(name.strip()) > 1:
            raise UsageError(f"Two entries would be named {name.strip()!r}.")


def _keep_within(board: Board, max_state: int | str) -> None:
    try:
        limit = TypeAdapter(ByteSize).validate_python(max_state)
    except ValidationError:
        raise UsageError(f"--max-state is a size such as 20MB, not {max_state!r}.") from None
    sizes = {row: row.mean("state_bytes") for row in board.rows}
    board.rows = [row for row, size in sizes.items() if size is not None and size <= limit]
    board.notes.append(f"Only entries with a state of at most {size_text(limit)} are shown.")
    if unknown_size := [row.label for row, size in sizes.items() if size is None]:
        board.notes.append(f"Left out, since no size of state is recorded: {listed(unknown_size)}.")


def local_results(results: Folders) -> Results:
    if isinstance(results, Results):
        return results
    if results is None:
        return load_results("results") if Path("results").is_dir() else load_results()
    return load_results(*([results] if isinstance(results, str | Path) else results))
