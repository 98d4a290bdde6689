"""Tables, plots and pages, all made from a `Board`."""

import unicodedata
from importlib import import_module
from typing import TYPE_CHECKING, Any

from ..core.errors import UsageError, unknown

if TYPE_CHECKING:
    from ..scoring.board import Board

# Each format's module and function.
FORMATS = {
    "table": ("terminal", "board_text"),
    "markdown": ("markdown", "board_markdown"),
    "csv": ("data", "board_csv"),
    "json": ("data", "board_json"),
    "latex": ("latex", "board_latex"),
    "html": ("page", "board_html"),
}
BRIEF_FORMATS = ("table", "markdown", "json")  # of `compare` and `distances`
PLOTS = (
    "curves", "matrix", "performance", "plasticity", "warm-up", "profile", "diagnostics", "cpu",
    "memory", "forest",
)  # fmt: skip


def printable(text: str) -> str:
    """Text from a file may hold anything, terminal escapes included."""
    spaced = (" " if unicodedata.category(char) == "Zs" else char for char in text)
    return "".join(char if char.isprintable() else "�" for char in spaced)


def render(board: "Board", format: str, **options: Any) -> str:
    if format not in FORMATS:
        raise unknown("format", format, FORMATS)
    options = {key: value for key, value in options.items() if value not in (None, (), [])}
    if options and format != "latex":
        raise UsageError(f"Only a LaTeX table has a choice of {' and '.join(options)}.")
    module, function = FORMATS[format]
    return getattr(import_module(f".{module}", __name__), function)(board, **options)
