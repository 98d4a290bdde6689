"""`plot`: choosing which runs to draw, and writing the figure."""

import dataclasses
import io
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..core.errors import UsageError, unknown
from ..core.files import replacing, require_writable
from ..scoring.board import Board, Row
from . import PLOTS, printable

if TYPE_CHECKING:
    from .figures import Selection

FILE_TYPES = ("png", "svg", "pdf")
MAX_ENTRIES = 16


def plot(
    board: Board,
    kind: str = "curves",
    out: str | Path = "curves.png",
    *,
    agents: Sequence[str] = (),
    sequence: int | None = None,
    width: float = 3.4,
    name: str | None = None,
) -> str:
    """Write a figure of the board's entries, `width` inches wide, and give its caption."""
    out, file_type = Path(out), Path(out).suffix.lower().removeprefix(".")
    rows = list(dict.fromkeys(map(board.find, agents))) or _usual_rows(board)
    check(kind, out, width, name, len(rows))
    selection = dataclasses.replace(select(board, rows, sequence), name=name)
    image, caption = draw(selection, kind, file_type, width)
    require_writable(out.parent)
    with replacing(out) as file:
        file.write(image)
    return caption


def check(kind: str, out: Path, width: float, name: str | None, entries: int) -> None:
    if kind not in PLOTS:
        raise unknown("plot", kind, PLOTS)
    if name is not None and kind != "diagnostics":
        raise UsageError("--name chooses what plot diagnostics draws.")
    if out.suffix.lower()[1:] not in FILE_TYPES:
        raise UsageError(f"{out} must end in .png, .svg or .pdf.")
    if not 2.5 <= width <= 20:
        raise UsageError(f"--width must be 2.5 to 20 inches, not {width}.")
    if entries > MAX_ENTRIES:
        raise UsageError(f"A figure holds {MAX_ENTRIES} entries, not {entries}. Use --agent.")


def _usual_rows(board: Board) -> list[Row]:
    """The complete entries, and her partial ones until she has a complete one."""
    published = {row.fact("entry_id") for row in board.rows if row.published}
    rows = [row for row in board.rows if row.published or row.fact("entry_id") not in published]
    finished = any(row.status == "complete" and not row.published for row in rows)
    wanted = ("complete",) if finished else ("complete", "incomplete")
    return [row for row in rows if row.status in wanted] or rows


def select(board: Board, rows: Sequence[Row], sequence: int | None = None) -> "Selection":
    """The entries' runs on the sequences and seeds that they all have, so that lines compare."""
    from .figures import Selection

    if not rows:
        raise UsageError(f"{board.suite.name} has no entries at {board.budget} to draw.")
    if len(rows) > MAX_ENTRIES:
        raise UsageError(f"A figure holds {MAX_ENTRIES} entries, not {len(rows)}. Use --agent.")
    if len({row.fact("suite_hash") for row in rows}) > 1:
        raise UsageError("These entries have different task lengths. Choose some with --agent.")
    rows = board.shared(rows)
    if sequence is not None:
        rows = [row.on(row.scores.filter(sequence=sequence)) for row in rows]
    if not len(rows[0].scores):
        where = "" if sequence is None else f" of sequence {sequence}"
        raise UsageError(f"These entries share no run{where}. Choose some with --agent.")
    entries = {printable(row.label): row.results() for row in rows}
    return Selection(
        board.suite, board.constants if rows[0].status != "unofficial" else {}, entries
    )


def draw(selection: "Selection", kind: str, file_type: str, width: float) -> tuple[bytes, str]:
    import matplotlib.style

    from .figures import FIGURES, STYLE

    with matplotlib.style.context(["default", STYLE]):
        figure, caption = FIGURES[kind](selection, width)
        image = io.BytesIO()
        undated = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(file_type)
        figure.savefig(image, format=file_type, dpi=300 if width < 5 else 200, metadata=undated)
    return image.getvalue(), caption
