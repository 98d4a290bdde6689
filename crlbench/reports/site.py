"""The front page of the static site: agents against suites, and a list of every board."""

from collections.abc import Mapping, Sequence
from html import escape
from urllib.parse import quote

from ..scoring.board import Board, Row
from ..scoring.caveats import listed
from . import printable
from .page import page
from .tables import MISSING, fact_columns, places_of, score_columns

ABOUT = (
    "A cell gives an agent's rank on a suite, as the range that the runs allow, and under it the "
    "suite's headline score. In a shaded cell, no agent is clearly better. A dash means no rank: "
    "the runs tell no two agents apart, or some are missing. A control shows what a scale means, "
    "and is not ranked. Scores on different suites cannot be compared."
)


def front_page(boards: Mapping[str, Board]) -> str:
    """Each board comes under the folder that holds its page."""
    current = {
        folder: board
        for folder, board in boards.items()
        if board.suite.full_name == board.suite.name and board.trust
    }
    parts = [_matrix({folder: boards[folder] for folder in one}) for one in _families(current)]
    return page(
        "Leaderboards of continual reinforcement learning", ABOUT, [*parts, _every_board(boards)]
    )


def _families(boards: Mapping[str, Board]) -> list[list[str]]:
    """Boards that share learners go in one table, since one table of all would be mostly empty."""
    families: list[tuple[set[str], list[str]]] = []
    for folder, board in boards.items():
        learners, folders = {row.label for row in board.rows if not row.control}, [folder]
        for kin in [family for family in families if family[0] & learners]:
            families.remove(kin)
            learners, folders = learners | kin[0], kin[1] + folders
        families.append((learners, folders))
    families.sort(key=lambda family: -len(family[0]))

    def prominence(folder: str) -> tuple[bool, int, str]:
        return boards[folder].suite.kind != "retention", -len(boards[folder].rows), folder

    return [sorted(folders, key=prominence) for _, folders in families]


def _matrix(boards: Mapping[str, Board]) -> str:
    columns = [_cells(board) for board in boards.values()]
    rows: dict[str, Row] = {}
    for board in boards.values():
        rows |= {row.label: row for row in board.rows if row.label not in rows}
    head = [
        f'<th scope="col" class="number">{_link(folder, _name(board))}'
        f"<small>{escape(board.metrics[0].title.lower())}"
        f"&nbsp;{'↑' if board.metrics[0].direction > 0 else '↓'}</small></th>"
        for folder, board in boards.items()
    ]
    lines = [
        [
            f'<td class="agent">{escape(printable(label))}</td>',
            *(cells.get(label, "<td></td>") for cells in columns),
        ]
        for label in sorted(rows, key=lambda label: bool(rows[label].control))
    ]
    title = listed(list(dict.fromkeys(board.suite.name for board in boards.values())))
    return _table(title, ['<th scope="col" class="agent">Agent</th>', *head], lines, "matrix")


def _cells(board: Board) -> dict[str, str]:
    ranks = fact_columns(board)["rank"][1]
    (scores,) = score_columns(board, board.metrics[:1], places_of(board)).values()
    return {
        row.label: f'<td class="number{" best" * (row.rank_best == 1)}">'
        f"{rank.text}<small>{score.text}</small></td>"
        for row, rank, score in zip(board.rows, ranks, scores, strict=True)
    }


def _every_board(boards: Mapping[str, Board]) -> str:
    titles = {"agent": "Board", "number": "Pairs told apart", "prose": "What it is"}
    lines = []
    for folder, board in boards.items():
        trust = board.trust
        told = f"{trust.separated} of {trust.pairs}" if trust and trust.pairs else MISSING
        texts = _link(folder, _name(board)), told, escape(printable(board.suite.description))
        lines.append([f'<td class="{a}">{b}</td>' for a, b in zip(titles, texts, strict=True)])
    head = [f'<th scope="col" class="{kind}">{title}</th>' for kind, title in titles.items()]
    return _table("Every board", head, lines, "boards")


def _name(board: Board) -> str:
    return board.suite.full_name + f" ({board.budget})" * (board.budget != "quick")


def _link(folder: str, text: str) -> str:
    return f'<a href="{quote(folder)}/index.html">{escape(printable(text))}</a>'


def _table(title: str, head: Sequence[str], lines: Sequence[Sequence[str]], kind: str) -> str:
    body = "\n".join(f"<tr>{''.join(line)}</tr>" for line in lines)
    return (
        f'<h2>{escape(printable(title))}</h2>\n<div class="scroll" tabindex="0">'
        f'<table class="{kind}">\n<thead><tr>{"".join(head)}</tr></thead>\n'
        f"<tbody>\n{body}\n</tbody></table></div>"
    )
