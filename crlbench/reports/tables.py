"""What a board's tables say, before any format says it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ..core.errors import UsageError, unknown
from ..scoring.board import Board, Row
from ..scoring.catalogue import ACHIEVEMENTS, DISTANCES, Metric
from ..scoring.caveats import listed
from ..scoring.ranking import unbeaten
from ..scoring.statistics import Estimate
from . import printable

MISSING = "–"
SCORES_ACROSS = 4  # more would not fit 80 columns, or a page
COSTS = {
    "cpu_seconds": "CPU s",
    "state_bytes": "State",
    "updates": "Updates",
    "parameters": "Weights",
}


@dataclass(frozen=True)
class Cell:
    text: str
    value: float | None = None  # to sort by
    error: str = ""
    interval: str = ""
    best: bool = False  # or tied with the best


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


def trust_line(board: Board) -> str:
    """How far the ranks can be trusted. It stands right under them."""
    trust, parts = board.trust, []
    if trust is None:
        return ""
    pairs = f"{trust.pairs:,} pairs" if trust.pairs > 1 else "1 pair"
    if trust.separated:
        share = f"{trust.separated:,} of {pairs} of learners ({trust.separated / trust.pairs:.0%})"
        parts.append(f"The runs tell apart {share}.")
    elif trust.pairs:
        parts.append(f"The runs tell apart 0 of {pairs} of learners, so no ranks are shown.")
    if math.isfinite(trust.half_width):
        width = _brief(float(f"{trust.half_width:.2g}")).text
        parts.append(f"The median half-width of a paired difference is {width}.")
    for control, rows in trust.outscored.items():
        labels = listed([row.label for row in rows])
        parts.append(f"{control.label} learns nothing, and still outscores {labels}.")
    return printable(" ".join(parts))


def notes(board: Board, errors: bool = True) -> list[str]:
    """`errors` says whether the tables that these explain show any standard error."""
    found = []
    centre = "Mean" if board.statistic == "mean" else "Interquartile mean"
    if any(len(row.scores) > 1 for row in board.rows):
        error = "; ± is a standard error" * errors
        found.append(f"{centre} over runs. Brackets hold a 95% interval{error}.")
    shown = [*board.metrics, *(board.further_metrics if board.further else ())]
    estimates = (row.estimate(one.key, board.statistic) for row in board.rows for one in shown)
    if any(one and one.error is not None and one.low is None for one in estimates):
        found.append("Runs that all tie give no interval, unless the score has a known range.")
    if board.trust and board.trust.separated:
        found.append(
            "A rank is the range that paired tests of the means allow, corrected for their number."
        )
    if any(row.control for row in board.rows):
        found.append("A control shows what the scale means, and is not ranked.")
    found += map(printable, board.notes)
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
    """With its interval, or else with its standard error."""
    if found is None:
        return Cell(MISSING)
    text = number(found.value, decimals)
    if interval and found.low is not None and found.high is not None:
        bounds = f"[{number(found.low, decimals)}, {number(found.high, decimals)}]"
        return Cell(text, found.value, interval=bounds)
    return Cell(text, found.value, "" if found.error is None else number(found.error, decimals))


def size_text(size: float) -> str:
    text = _brief(size, counted=True).text
    return f"{text[:-1]} {text[-1]}B" if text[-1].isalpha() else f"{text} B"


def fact_columns(board: Board) -> dict[str, tuple[Column, list[Cell]]]:
    """The columns that are not estimates, under their keys in the JSON form."""
    grid, rows = len(board.suite.grid(board.budget)), board.rows
    found = {
        "rank": (Column("#"), list(map(_rank, rows))),
        "agent": (Column("Agent", False), [Cell(printable(row.label)) for row in rows]),
        "needs": (Column("Told", False), [_told(board, row) for row in rows]),
        "runs": (Column("Runs"), [_runs(row, grid) for row in rows]),
    }
    for metric in DISTANCES:
        found[metric.key] = Column(metric.title), [_brief(row.mean(metric.key)) for row in rows]
    for key, title in COSTS.items():
        found[key] = Column(title), [_cost(key, row.mean(key)) for row in rows]
    return found


def tables(board: Board, narrow: bool = False) -> list[Table]:
    """The ranking first. A `narrow` one leaves out the headline score's standard error."""
    if not board.rows:
        return []
    facts = fact_columns(board)

    def filled(*keys: str) -> dict[Column, list[Cell]]:
        columns = (facts[key] for key in keys)
        return {one: cells for one, cells in columns if any(c.text != MISSING for c in cells)}

    agent, decimals = dict([facts["agent"]]), places_of(board)
    ranking = filled("rank") | agent | filled("needs", "runs")
    ranking |= score_columns(board, board.metrics[:1], decimals)
    ranking |= {} if narrow else _errors(board, decimals)
    found = [_table("Ranking", ranking | score_columns(board, board.metrics[1:], decimals))]
    if board.further and (further := score_columns(board, board.further_metrics, decimals)):
        found += _split("Further scores", agent, further, SCORES_ACROSS if narrow else len(further))
    success = board.suite.score == "success"
    when = "at the end of " + ("each task" if board.suite.scored_as == "plasticity" else "life")
    final = f"{'Success' if success else 'Raw scores'} {when}"
    for title, metrics in ({final: board.raw_metrics} | board.measures).items():
        places = 2 if success and title == final else 1 if title == ACHIEVEMENTS else None
        found += _split(title, agent, score_columns(board, metrics, places, interval=False))
    distances = filled(*(metric.key for metric in DISTANCES))
    title = "CF distances, and the cost of a run" if distances else "The cost of a run"
    return [*found, _table(title, agent | distances | filled(*COSTS))]


def chosen_table(board: Board, columns: Mapping[str, str]) -> Table:
    """One table, with the best scores marked. `columns` has a title, or "", for each key.

    With no columns it is the ranking, or the raw scores of a suite that is not calibrated.
    """
    facts, scaled = fact_columns(board), [*board.metrics, *board.further_metrics]
    raw = [*board.raw_metrics, *(one for group in board.measures.values() for one in group)]
    scores = {metric.key: metric for metric in [*scaled, *raw]}
    if not columns:
        main = [one for one in board.metrics if score_columns(board, [one])]
        ranked = any(row.rank for row in board.rows)
        uneven = len({len(row.scores) for row in board.rows}) > 1
        keys = [*["rank"] * ranked, "agent", "needs", *["runs"] * uneven]
        keys += [one.key for one in main or board.raw_metrics[:SCORES_ACROSS]]
        columns = dict.fromkeys(keys, "")
    if "rank" not in columns:  # which is where a control is marked otherwise
        names = (row.label + " (control)" * bool(row.control) for row in board.rows)
        facts["agent"] = facts["agent"][0], [Cell(printable(name)) for name in names]
    keys = list(columns)
    if "agent" not in keys:
        keys.insert(keys[0] == "rank", "agent")
    made = []
    for key in keys:
        if key in facts:
            column, cells = facts[key]
        elif key in scores:
            metric = scores[key]
            places = places_of(board) if metric in scaled else None
            if not (found := score_columns(board, [metric], places)):
                raise UsageError(f"No entry on this board has a score for {key!r}.")
            ((column, cells),), best = found.items(), unbeaten(board, metric)
            cells = [replace(x, best=row in best) for x, row in zip(cells, board.rows, strict=True)]
        else:
            raise unknown("column", key, [*facts, *scores])
        made.append((replace(column, title=printable(columns.get(key) or column.title)), cells))
    rows = zip(*(cells for _, cells in made), strict=True)
    return Table("Results", [column for column, _ in made], list(map(list, rows)))


def places_of(board: Board) -> int | None:
    """The decimals of its main scores, where they are normalised."""
    return 2 if board.suite.kind == "retention" else None


def _rank(row: Row) -> Cell:
    if row.rank_best is None:
        return Cell("control" if row.control else MISSING)
    return Cell("–".join(map(str, dict.fromkeys([row.rank_best, row.rank_worst]))), row.rank)


def _told(board: Board, row: Row) -> Cell:
    """With its number of environments, if it asked for another than the suite's."""
    count = row.fact("num_envs")
    asked = count not in (None, board.suite.budget(board.budget).num_envs)
    return Cell(printable(row.fact("needs")) + f", {count} envs" * asked)


def _errors(board: Board, decimals: int | None) -> dict[Column, list[Cell]]:
    found = [row.estimate(board.metrics[0].key, board.statistic) for row in board.rows]
    places = decimals or decimals_for([one.value for one in found if one])
    errors = [one.error if one else None for one in found]
    cells = [Cell(MISSING) if one is None else Cell(number(one, places), one) for one in errors]
    return {Column("Standard error"): cells} if any(errors) else {}


def _cost(key: str, value: float | None) -> Cell:
    return Cell(size_text(value), value) if value and key == "state_bytes" else _brief(value, True)


def _table(title: str, columns: dict[Column, list[Cell]]) -> Table:
    return Table(title, list(columns), [list(row) for row in zip(*columns.values(), strict=True)])


def _split(
    title: str,
    agent: dict[Column, list[Cell]],
    scores: dict[Column, list[Cell]],
    across: int = SCORES_ACROSS,
) -> list[Table]:
    columns = list(scores.items())
    return [
        _table(title + ", continued" * bool(start), agent | dict(columns[start : start + across]))
        for start in range(0, len(columns), across)
    ]


def _runs(row: Row, grid: int) -> Cell:
    official, total = int(row.scores["on_grid"].sum()), len(row.scores)
    if row.status == "unofficial":
        return Cell(str(total), total)
    text = str(official) if row.status == "complete" else f"{official}/{grid}"
    return Cell(text + (f" +{total - official}" if total > official else ""), total)


def score_columns(
    board: Board, metrics: Sequence[Metric], decimals: int | None = None, interval: bool = True
) -> dict[Column, list[Cell]]:
    """A column for each metric that some entry has."""
    columns = {}
    for metric in metrics:
        found = [row.estimate(metric.key, board.statistic, interval) for row in board.rows]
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
