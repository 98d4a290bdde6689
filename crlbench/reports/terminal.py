"""Plain text, 80 columns wide."""

import textwrap
from collections.abc import Iterable, Iterator

import polars as pl
from rich.cells import cell_len

from ..core.suite import Suite
from ..results.tables import Results
from ..scoring.board import Board
from ..scoring.catalogue import MAIN, RAW_FORGETTING, RAW_LIFE
from ..scoring.constants import task_constants
from ..scoring.metrics import own_scores, score_matrix, score_runs, visits
from ..scoring.statistics import Estimate
from . import printable
from .tables import Cell, Column, Table, cell, decimals_for, heading, notes, tables, trust_line

WIDTH = 80
TASKS_ACROSS = 4
GAP = "  "
NARROWEST = 8  # of a column of names. Past that, a table is wider than WIDTH.


def table_text(table: Table) -> str:
    """Laid out here, since rich takes longer to draw a large board than we take to score it."""
    texts = [[_cell_text(one) for one in row] for row in table.rows]
    widths = _widths(table.columns, texts)

    def lines(row: list[str], align_bottom: bool = False) -> Iterator[str]:
        cells = list(map(_wrapped, row, widths))
        height = max(map(len, cells))
        blanks = [[""] * (height - len(one)) for one in cells]
        padded = [a + b if align_bottom else b + a for a, b in zip(blanks, cells, strict=True)]
        for line in zip(*padded, strict=True):
            yield GAP.join(map(_justified, line, widths, table.columns)).rstrip()

    return "\n".join(
        [
            *textwrap.wrap(table.title, WIDTH),
            *lines([column.title for column in table.columns], align_bottom=True),
            "-" * (sum(widths) + len(GAP) * (len(widths) - 1)),
            *(line for row in texts for line in lines(row)),
        ]
    )


def _widths(columns: list[Column], texts: list[list[str]]) -> list[int]:
    """Numbers keep their width; a long title wraps, and so do long names."""
    widths, flexible = [], []
    for i, column in enumerate(columns):
        fixed = column.numeric or column.title in ("Told", "Better")
        words = (
            column.title.split() if fixed and len(column.title) > 7 else column.title.split("\n")
        )
        lines = [line for row in texts for line in row[i].split("\n")]
        width = max(map(cell_len, lines), default=0)
        widths.append(max(width, min(max(map(cell_len, words)), 20 if fixed else WIDTH), 1))
        flexible += [] if fixed else [i]
    for _ in range(sum(widths) + len(GAP) * (len(widths) - 1) - WIDTH if flexible else 0):
        widest = max(flexible, key=widths.__getitem__)
        widths[widest] -= widths[widest] > NARROWEST
    return widths


def _wrapped(text: str, width: int) -> list[str]:
    if max(map(cell_len, lines := text.split("\n"))) <= width:
        return lines
    from rich.console import Console
    from rich.text import Text

    return [line.plain.rstrip() for line in Text(text).wrap(Console(), width, overflow="fold")]


def _justified(text: str, width: int, column: Column) -> str:
    room = " " * (width - cell_len(text))
    return room + text if column.numeric else text + room


def _cell_text(one: Cell) -> str:
    return (
        one.text + (f" ±{one.error}" if one.error else "") + (one.interval and f"\n{one.interval}")
    )


def paragraphs(texts: Iterable[str], indent: int = 0) -> str:
    wrapper = textwrap.TextWrapper(WIDTH, " " * indent, " " * 2 * indent, break_on_hyphens=False)
    return "\n".join(map(wrapper.fill, texts))


def board_text(board: Board) -> str:
    found = tables(board, narrow=True)
    parts = [
        paragraphs([heading(board)]),
        *(table_text(_told_under_agent(ranking)) for ranking in found[:1]),
        paragraphs([trust_line(board)]),
        *map(table_text, found[1:]),
        paragraphs(notes(board)),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _told_under_agent(table: Table) -> Table:
    """Where intervals give each row a second line, that line saves a column."""
    if not any(one.interval for row in table.rows for one in row):
        return table
    i = table.columns.index(Column("Agent", False))
    rows = [
        [*row[:i], Cell(f"{row[i].text}\n  {row[i + 1].text}"), *row[i + 2 :]] for row in table.rows
    ]
    both = Column("Agent\n  Told", False)
    return Table(table.title, [*table.columns[:i], both, *table.columns[i + 2 :]], rows)


def runs_text(results: Results, suite: Suite, budget: str) -> str:
    """Each run's score matrix and metrics."""
    constants = task_constants(suite, budget)
    parts = []
    for run in results.runs.iter_rows(named=True):
        one = results.where(pl.col("run_id") == run["run_id"])
        known = constants if run["official"] else {}
        scores = score_runs(one, suite.scored_as, known).row(0, named=True)
        summary = ", ".join(
            f"{metric.title.lower()} {scores[metric.key]:.3f}"
            for metric in [*MAIN[suite.scored_as], RAW_FORGETTING]
            if scores.get(metric.key) is not None
        )
        if suite.scored_as == "plasticity":
            raw = (f"{scores[metric.key]:.3f} on {metric.title.lower()}" for metric in RAW_LIFE)
            summary = "; ".join(filter(None, [summary, f"raw score {', '.join(raw)}"]))
        if scores["unscored"]:
            why = f"the training curve has no overall score, since {scores['unscored']}"
            summary = f"{summary}; {why}" if summary else why
        title = printable(f"{run['agent']}, sequence {run['sequence']}, seed {run['seed']}")
        diagonal = suite.rules(budget).tasks == "current"  # which the summary says well enough
        matrices = [] if diagonal else list(map(table_text, _matrix_tables(one, title, suite.goal)))
        parts.append("\n".join([*(matrices or [title]), paragraphs([summary.capitalize()])]))
    return "\n\n".join(parts) + "\n"


def _matrix_tables(run: Results, title: str, goal: str) -> Iterator[Table]:
    matrix = {(k, g): s for k, g, s in score_matrix(run)["position", "task", "score"].rows()}
    own, trained = own_scores(run)["own"].to_list(), visits(run)["task"].to_list()
    places = min(decimals_for(list(matrix.values())), 3)
    if goal == "control":
        places = 2 if max(map(abs, matrix.values()), default=0) < 1000 else 0
    measure = "error" if goal == "prediction" else "score"
    tasks = list(dict.fromkeys(trained)) if matrix else []
    for shown in (tasks[i : i + TASKS_ACROSS] for i in range(0, len(tasks), TASKS_ACROSS)):
        columns = [Column("Position"), Column("Trained on", False), Column("Own")]
        rows = [
            [Cell(str(k)), Cell(printable(task))]
            + [
                cell(None if x is None else Estimate(x, 1), places)
                for x in (own[k], *(matrix.get((k, g)) for g in shown))
            ]
            for k, task in enumerate(trained)
        ]
        caption = f"{title}: {measure} on each task after each position"
        yield Table(caption, columns + [Column(printable(g)) for g in shown], rows)
