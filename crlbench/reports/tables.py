"""What a board's tables say, before any format says it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ..scoring.board import Board, Row
from ..scoring.metrics import ACHIEVEMENTS, DISTANCES, Metric
from ..scoring.statistics import Estimate
from . import printable

MISSING = "–"
SCORES_ACROSS = 4  # more would not fit 80 columns, or a page


@dataclass(frozen=True)
class Cell:
    text: str
    value: float | None = None  # to sort by
    error: str = ""
    interval: str = ""


@dataclass(frozen=True)
class Column:
    title: str
    numeric: bool = True
    direction: int = 0


@dataclass(frozen=True)
class Table:
    title: str
    columns: list[Column]
    rows: list[list[Cell]]


def heading(board: Board) -> str:
    return printable(f"{board.suite.name} v{board.suite.version}, {board.budget} budget")


def notes(board: Board) -> list[str]:
    found = [printable(note) for note in board.notes]
    if any(len(row.scores) > 1 for row in board.rows):
        centre = "Mean" if board.statistic == "mean" else "Interquartile mean"
        found.insert(0, f"{centre} over runs ± standard error, with a 95% interval.")
    shown = [*board.metrics, *(board.further_metrics if board.further else ())]
    estimates = (row.estimate(one.key, board.statistic) for row in board.rows for one in shown)
    if any(one and one.error is not None and one.low is None for one in estimates):
        found.insert(1, "Runs that all tie give no interval, unless the score has a known range.")
    return found if board.rows else ["No entries yet. Make one with crlbench evaluate.", *found]


def number(value: float, decimals: int = 2) -> str:
    if abs(value) >= 1e6 or not math.isfinite(value):
        return f"{value:.2g}"
    return f"{round(value, decimals) + 0.0:.{decimals}f}"  # adding 0.0 turns −0.0 into 0.0


def decimals_for(values: Sequence[float]) -> int:
    """Enough for three significant figures in a typical value, and the same down a column."""
    sizes = sorted(abs(value) for value in values if value and math.isfinite(value))
    return min(max(2 - math.floor(math.log10(sizes[len(sizes) // 2])), 0), 4) if sizes else 2


def cell(found: Estimate | None, decimals: int, interval: bool = True) -> Cell:
    if found is None:
        return Cell(MISSING)
    if found.error is None:
        return Cell(number(found.value, decimals), found.value)
    bounds = ""
    if interval and found.low is not None and found.high is not None:
        bounds = f"[{number(found.low, decimals)}, {number(found.high, decimals)}]"
    return Cell(number(found.value, decimals), found.value, number(found.error, decimals), bounds)


def tables(board: Board) -> list[Table]:
    if not board.rows:
        return []
    grid = len(board.suite.grid(board.budget))
    agent = {Column("Agent", False): [Cell(printable(row.label)) for row in board.rows]}
    facts = {
        Column("#"): [Cell(str(row.rank or MISSING), row.rank) for row in board.rows],
        **agent,
        Column("Told", False): [Cell(printable(row.fact("needs"))) for row in board.rows],
        Column("Runs"): [_runs(row, grid) for row in board.rows],
    }
    decimals = 2 if board.suite.kind == "retention" else None
    found = [_table("Ranking", facts | _scores(board, board.metrics, decimals))]
    if board.further and (further := _scores(board, board.further_metrics, decimals)):
        found.append(_table("Further scores", agent | further))
    success = board.suite.score == "success"
    final = f"{'Success' if success else 'Raw scores'} at the end of life"
    for title, metrics in ({final: board.raw_metrics} | board.measures).items():
        places = 2 if success and title == final else 1 if title == ACHIEVEMENTS else None
        raw = list(_scores(board, metrics, places, interval=False).items())
        for start in range(0, len(raw), SCORES_ACROSS):
            part = dict(raw[start : start + SCORES_ACROSS])
            found.append(_table(title + (", continued" if start else ""), agent | part))
    distances = {
        Column(metric.title): [_brief(row.mean(metric.key)) for row in board.rows]
        for metric in DISTANCES
        if any(len(row.values(metric.key)) for row in board.rows)
    }
    costs = {
        Column(title): [_brief(row.mean(key), counted=True) for row in board.rows]
        for title, key in {
            "CPU s": "cpu_seconds",
            "Updates": "updates",
            "Weights": "parameters",
        }.items()
        if any(len(row.values(key)) for row in board.rows)
    }
    title = "CF distances, and the cost of a run" if distances else "The cost of a run"
    return [*found, _table(title, agent | distances | costs)]


def _table(title: str, columns: dict[Column, list[Cell]]) -> Table:
    return Table(title, list(columns), [list(row) for row in zip(*columns.values(), strict=True)])


def _runs(row: Row, grid: int) -> Cell:
    official, total = int(row.scores["on_grid"].sum()), len(row.scores)
    if row.status == "unofficial":
        return Cell(str(total), total)
    text = str(official) if row.status == "complete" else f"{official}/{grid}"
    return Cell(text + (f" +{total - official}" if total > official else ""), total)


def _scores(
    board: Board, metrics: Sequence[Metric], decimals: int | None = None, interval: bool = True
) -> dict[Column, list[Cell]]:
    """A column for each metric that some entry has."""
    columns = {}
    for metric in metrics:
        found = [row.estimate(metric.key, board.statistic) for row in board.rows]
        if values := [one.value for one in found if one]:
            places = decimals_for(values) if decimals is None else decimals
            places = places if interval else min(places, 2 if max(map(abs, values)) >= 1 else 4)
            column = Column(printable(metric.title), direction=metric.direction)
            columns[column] = [cell(one, places, interval) for one in found]
    return columns


def _brief(value: float | None, counted: bool = False) -> Cell:
    if value is None:
        return Cell(MISSING)
    if math.isnan(value):
        return Cell("undefined")
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")) if counted else ():
        if value >= 0.9995 * size:
            return Cell(f"{value / size:.3g}{suffix}", value)
    return Cell(f"{value:.3g}" if abs(value) >= 1 else f"{value:.2g}", value)
