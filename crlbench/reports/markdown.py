"""GitHub-flavoured Markdown."""

import re
from urllib.parse import quote

from ..scoring.board import Board
from . import printable
from .tables import Cell, Table, heading, notes, tables, trust_line


def escape(text: str) -> str:
    """Text that renders as itself, in a table too."""
    return re.sub(r"[\\`*\[\]|<>&~$#!@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)", r"\\\g<0>", text)


def table_markdown(table: Table) -> str:
    lines = [
        [escape(column.title) for column in table.columns],
        ["--:" if column.numeric else ":--" for column in table.columns],
        *([_cell(one) for one in row] for row in table.rows),
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(one: Cell) -> str:
    return " ".join(filter(None, [escape(one.text), one.error and f"± {one.error}", one.interval]))


def board_markdown(board: Board) -> str:
    parts = [f"# {escape(heading(board))}"]
    for table in tables(board):
        parts += [f"## {table.title}", table_markdown(table)]
    if line := trust_line(board):
        parts.insert(3, escape(line))
    parts += map(escape, notes(board))
    cards = [row.card for row in board.rows if row.card]
    parts += ["## Entries"] if cards else []
    for card in cards:
        name = f"**{escape(printable(card.name))}**"
        if card.link:
            name = f"[{name}]({quote(card.link, safe=':/?#=&%+@,;')})"
        about = [f"{name}, by {escape(card.authors)}.", escape(card.description)]
        about.append(f"Tuning: {escape(card.tuning)}")
        parts += [" ".join(filter(None, about)), f"    {card.command}"]
    return "\n\n".join(parts) + "\n"
