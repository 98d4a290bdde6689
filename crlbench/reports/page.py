"""One self-contained HTML page, with sortable tables and the figures."""

import base64
import contextlib
from collections.abc import Mapping, Sequence
from html import escape
from importlib import resources
from string import Template

from ..core.errors import UsageError
from ..results.cards import Card
from ..scoring.board import Board
from . import printable
from .plots import LINES, MAX_ENTRIES, draw, select
from .tables import Cell, Column, Table, heading, notes, tables, trust_line

FIGURES = ("performance", "curves", "plasticity", "cpu", "memory", "warm-up", "profile", "matrix")
FIGURE_INCHES = 3.9
LAST = "Told", "Runs"
GENERATOR = '<meta name="generator" content="crlbench">'


def board_html(board: Board, links: Mapping[str, str] | None = None) -> str:
    """`links` go above its title, under their texts."""
    found = tables(board)
    parts = [_table(_scores_first(ranking)) for ranking in found[:1]]
    if line := trust_line(board):
        parts.append(f"<p>{escape(line)}</p>")
    parts += (f'<p class="note">{escape(note)}</p>' for note in notes(board))
    parts += map(_table, found[1:])
    if figures := _figures(board):
        parts += ["<h2>Figures</h2>", '<div class="figures">', *figures, "</div>"]
    if cards := [_card(row.card) for row in board.rows if row.card]:
        parts += ["<h2>Entries</h2>", "<dl>", *cards, "</dl>"]
    return page(heading(board), printable(board.suite.description), parts, links)


def page(
    title: str, about: str, body: Sequence[str], links: Mapping[str, str] | None = None
) -> str:
    """`body` is HTML, and the rest is text."""
    anchors = [f'<a href="{escape(to)}">{escape(text)}</a>' for text, to in (links or {}).items()]
    return Template((resources.files(__package__) / "page.html").read_text("utf-8")).substitute(
        generator=GENERATOR,
        nav=f"<nav>{' '.join(anchors)}</nav>" * bool(anchors),
        title=escape(title),
        about=escape(about),
        body="\n".join(body),
    )


def _scores_first(table: Table) -> Table:
    """So that a phone shows the headline score without scrolling."""
    order = sorted(range(len(table.columns)), key=lambda i: table.columns[i].title in LAST)
    rows = [[row[i] for i in order] for row in table.rows]
    return Table(table.title, [table.columns[i] for i in order], rows)


def _table(table: Table) -> str:
    head = "".join(map(_heading, table.columns))
    rows = "\n".join(f"<tr>{''.join(map(_cell, row, table.columns))}</tr>" for row in table.rows)
    return (
        f'<h2>{escape(table.title)}</h2>\n<div class="scroll" tabindex="0"><table>\n'
        f"<thead><tr>{head}</tr></thead>\n<tbody>\n{rows}\n</tbody></table></div>"
    )


def _kind(column: Column) -> str:
    return "number" if column.numeric else "agent" if column.title == "Agent" else "text"


def _heading(column: Column) -> str:
    best_first = "descending" if column.direction > 0 else "ascending"
    hint = {1: "higher is better", -1: "lower is better"}.get(column.direction)
    return (
        f'<th scope="col" class="{_kind(column)}" data-first="{best_first}">'
        f"<button>{escape(column.title)}</button>{f'<small>{hint}</small>' if hint else ''}</th>"
    )


def _cell(one: Cell, column: Column) -> str:
    value = "" if one.value is None else f' data-value="{one.value!r}"'
    error = one.error and f' <span class="error">± {one.error}</span>'
    interval = one.interval and f"<small>{one.interval}</small>"
    return f'<td class="{_kind(column)}"{value}>{escape(one.text)}{error}{interval}</td>'


def _figures(board: Board) -> list[str]:
    """Of the complete entries if there are any, so that a partial one cannot thin out the runs."""
    from .figures.lines import MAX_TOGETHER

    rows = [row for row in board.rows if row.status == board.rows[0].status][:MAX_ENTRIES]
    figures = []
    for kind in FIGURES:
        with contextlib.suppress(UsageError):  # this board has nothing for that figure
            wide = len(rows) > 3 if kind == "matrix" else kind in LINES and len(rows) > MAX_TOGETHER
            width = 2 * FIGURE_INCHES if wide else FIGURE_INCHES
            image, caption = draw(select(board, rows), kind, "svg", width)
            source = f"data:image/svg+xml;base64,{base64.b64encode(image).decode()}"
            figures.append(
                f'<figure class="{"wide" if width > FIGURE_INCHES else "narrow"}">'
                f'<div class="scroll"><img alt="{escape(caption)}" src="{source}"></div>'
                f"<figcaption>{escape(caption)}</figcaption></figure>"
            )
    return figures


def _card(card: Card) -> str:
    name = escape(card.name)
    if card.link:
        name = f'<a href="{escape(card.link)}" rel="noopener nofollow">{name}</a>'
    about = escape(f"By {card.authors}. {card.description} Tuning: {card.tuning}")
    return f"<dt>{name}</dt><dd>{about}<code>{escape(card.command)}</code></dd>"
