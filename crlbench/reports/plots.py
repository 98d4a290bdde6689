"""`plot`: choosing which runs to draw, and writing the figure."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..core.errors import UsageError, unknown
from ..core.files import replacing, require_writable
from ..core.suite import Suite
from ..scoring.board import Board, Row
from ..scoring.contrasts import contrasts
from . import PLOTS, printable
from .looks import Look, looks_of

if TYPE_CHECKING:
    from .figures.drawing import Drawing
    from .figures.selection import Selection

FILE_TYPES = ("png", "svg", "pdf")
MAX_ENTRIES = 24
MAX_SMOOTH = 1000
LINES = ("curves", "performance", "plasticity", "diagnostics")
Entries = str | Sequence[str | Row]


def plot(board: Board, kind: str = "curves", out: str | Path = "curves.png", **options: Any) -> str:
    """Write a figure of the board's entries, and give its caption. `options` are `figure`'s."""
    suffix = file_type(out := Path(out))
    drawn = figure(board, kind, **options)
    image = drawn.image(suffix)
    require_writable(out.parent)
    with replacing(out) as file:
        file.write(image)
    return drawn.caption


def figure(
    board: Board,
    kind: str = "curves",
    *,
    agents: Entries = (),
    sequence: int | None = None,
    width: float = 3.4,
    name: str | None = None,
    smooth: int | None = None,
    panels: bool | None = None,
    highlight: Entries = (),
    looks: Mapping[Row, Look] | None = None,
) -> "Drawing":
    """A matplotlib figure of the board's entries, `width` inches wide, with a `caption`."""
    from .figures import FIGURES
    from .figures.drawing import styled
    from .figures.forest import forest

    rows, marked = (_rows(board, agents), _rows(board, highlight))
    options: dict[str, Any] = {"name": name, "smooth": smooth, "panels": panels}
    check(board.suite, board.budget, kind, width, sequence, len(marked), **options)
    looks = looks or looks_of(board)
    with styled():
        if kind == "forest":
            return forest(contrasts(board, marked[0], rows), looks, width)
        rows = list(dict.fromkeys([*(rows or _usual_rows(board, marked)), *marked]))
        options["highlight"] = [printable(row.label) for row in marked]
        selection = dataclasses.replace(select(board, rows, sequence, looks), **options)
        return FIGURES[kind](selection, width)


def _rows(board: Board, entries: Entries) -> list[Row]:
    listed = [entries] if isinstance(entries, str) else entries
    return list(dict.fromkeys(x if isinstance(x, Row) else board.find(x) for x in listed))


def file_type(out: Path) -> str:
    if (suffix := out.suffix.lower().removeprefix(".")) not in FILE_TYPES:
        raise UsageError(f"{out} must end in .png, .svg or .pdf.")
    return suffix


def check(
    suite: Suite,
    budget: str,
    kind: str,
    width: float,
    sequence: int | None = None,
    highlights: int = 0,
    name: str | None = None,
    smooth: int | None = None,
    panels: bool | None = None,
) -> None:
    """Refuse what no runs could make drawable."""
    if kind not in PLOTS:
        raise unknown("plot", kind, PLOTS)
    if not 2.5 <= width <= 20:
        raise UsageError(f"The width must be 2.5 to 20 inches, not {width}.")
    if smooth is not None and smooth not in range(1, MAX_SMOOTH + 1):
        raise UsageError(f"The smoothing must be 1 to {MAX_SMOOTH:,} points, not {smooth}.")
    for option, given, kinds in (
        ("name", name is not None, ("diagnostics",)),
        ("smooth", smooth is not None, LINES),
        ("panels", panels is not None, LINES),
        ("highlight", highlights, (*LINES, "cpu", "memory", "forest")),
    ):
        if given and kind not in kinds:
            raise UsageError(f"The option {option} is for {', '.join(kinds)}, not for {kind}.")
    if kind == "forest" and (highlights != 1 or sequence is not None):
        raise UsageError("A forest plot takes one entry to highlight, and all the sequences.")
    rules = suite.rules(budget)
    if kind in ("matrix", "performance", "plasticity") and not rules.episodes:
        raise UsageError(f"{suite.name} has no evaluations to draw. Try: plot curves")
    if kind == "performance" and rules.tasks == "current":
        raise UsageError(f"{suite.name} evaluates only the current task. Try: plot plasticity")


def _usual_rows(board: Board, marked: Sequence[Row]) -> list[Row]:
    """The complete entries, and her partial ones until she has a complete one."""
    drawn = {row.fact("entry_id"): row for row in board.rows if row.published}
    drawn |= {row.fact("entry_id"): row for row in marked}
    rows = [row for row in board.rows if drawn.get(row.fact("entry_id"), row) is row]
    rows = [row for row in rows if not row.superseded]
    finished = any(row.status == "complete" and not row.published for row in rows)
    wanted = ("complete",) if finished else ("complete", "incomplete")
    return [row for row in rows if row.status in wanted] or rows


def require_room(entries: int) -> None:
    if entries > MAX_ENTRIES:
        raise UsageError(f"A figure holds {MAX_ENTRIES} entries, not {entries}. Choose some.")


def select(
    board: Board,
    rows: Sequence[Row],
    sequence: int | None = None,
    looks: Mapping[Row, Look] | None = None,
) -> "Selection":
    """The entries' runs on the sequences and seeds that they all have, so that lines compare."""
    from .figures.selection import Selection

    if not rows:
        raise UsageError(f"{board.suite.name} has no entries at {board.budget} to draw.")
    require_room(len(rows))
    if len({row.fact("suite_hash") for row in rows}) > 1:
        raise UsageError("These entries have different task lengths. Choose some with --agent.")
    looks = looks or looks_of(board)
    styles = {printable(row.label): looks[row] for row in rows}
    rows = board.shared(rows)
    if sequence is not None:
        rows = [row.on(row.scores.filter(sequence=sequence)) for row in rows]
    if not len(rows[0].scores):
        where = "" if sequence is None else f" of sequence {sequence}"
        raise UsageError(f"These entries share no run{where}. Choose some with --agent.")
    constants = board.constants if rows[0].status != "unofficial" else {}
    named = {printable(row.label): row for row in rows}
    return Selection(board.suite, board.budget, constants, named, styles)


def draw(selection: "Selection", kind: str, file_type: str, width: float) -> tuple[bytes, str]:
    """An image with the usual options, and its caption."""
    from .figures import FIGURES
    from .figures.drawing import styled

    check(selection.suite, selection.budget, kind, width)
    with styled():
        drawn = FIGURES[kind](selection, width)
    return drawn.image(file_type), drawn.caption
