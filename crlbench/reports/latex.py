"""booktabs tables that compile with pdflatex and no other package."""

import re
import unicodedata
from collections.abc import Sequence

from ..core.errors import UsageError
from ..core.files import slug
from ..scoring.board import Board
from . import printable
from .tables import Cell, Column, Table, chosen_table, heading, notes, score_columns, trust_line

BOLD = "Bold marks the best learner in a column, and those that no other is clearly above."
SPECIAL = {char: f"\\{char}" for char in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "|": r"\textbar{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    "-": "-{}",  # or -- would become a dash
    "[": "{[}",  # or it would be read as an option of \\
    "*": "{*}",
    "±": r"$\pm$",
    "−": "$-$",
    "–": "--",
    "—": "---",
    "’": "'",
    "ß": r"\ss{}",
    "ø": r"\o{}",
    "Ø": r"\O{}",
    "ł": r"\l{}",
    "Ł": r"\L{}",
}
ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)


def escape(text: str) -> str:
    return "".join(map(_character, unicodedata.normalize("NFC", text)))


def _character(char: str) -> str:
    if char in SPECIAL or char.isascii():
        return SPECIAL.get(char, char)
    base, *marks = list(unicodedata.normalize("NFD", char))
    if len(marks) == 1 and marks[0] in ACCENTS:
        return f"\\{ACCENTS[marks[0]]}{{{_character(base)}}}"
    name = unicodedata.name(char, "").split()[-1:]
    if char in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ":
        letter = name[0].lower().replace("lamda", "lambda")
        return f"$\\{letter.capitalize() if char.isupper() else letter}$"
    return f"{{[}}U+{ord(char):04X}]"  # pdflatex has no glyph for it


def board_latex(
    board: Board, columns: Sequence[str] = (), label: str | None = None, caption: str | None = None
) -> str:
    """One table. Each of `columns` is a key of the JSON form, or KEY=TITLE."""
    label = label or f"tab:{slug(board.suite.full_name)}-{slug(board.budget)}"
    if not re.fullmatch(r"[A-Za-z0-9:._/-]+", label):
        raise UsageError(f"A label holds letters, digits and :._/- alone, unlike {label!r}.")
    lines = [r"% Needs \usepackage{booktabs}."]
    if not board.rows:
        return "\n".join([*lines, *(f"% {note}" for note in notes(board))]) + "\n"
    asides = list(map(printable, board.asides))
    lines += [f"% {note}" for note in asides]
    chosen = {key.strip(): title.strip() for key, _, title in (x.partition("=") for x in columns)}
    table = chosen_table(board, chosen)
    if caption is None:
        errors = any(one.error for row in table.rows for one in row)
        said = [note.removesuffix(".") + "." for note in notes(board, errors) if note not in asides]
        if len(counts := {len(row.scores) for row in board.rows}) == 1:
            said.insert(0, f"Runs for each entry: {counts.pop()}.")
        said += [BOLD] * any(one.best for row in table.rows for one in row)
        caption = " ".join(filter(None, [f"{heading(board)}.", *said, trust_line(board)]))
    lines.append(_table(table, printable(caption), label))
    further = {one.key: "" for one in board.further_metrics if score_columns(board, [one])}
    if board.further and further and not chosen:
        more = chosen_table(board, further)
        lines += ["", _table(more, f"Further scores ({heading(board)}).", f"{label}-further")]
    return "\n".join(lines) + "\n"


def _table(table: Table, caption: str, label: str) -> str:
    alignments = "".join(_alignment(table, i) for i in range(len(table.columns)))
    lines = [list(map(_cell, row, table.columns)) for row in table.rows]
    gap = r" \addlinespace[2pt]" * any(one.interval for row in table.rows for one in row)
    return "\n".join(
        [
            r"\begin{table}[htbp]",
            r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
            rf"\caption{{{escape(caption)}}}\label{{{label}}}\medskip",
            rf"\begin{{tabular}}{{{alignments}}}",
            r"\toprule",
            " & ".join(map(_title, table.columns)) + r" \\",
            r"\midrule",
            *(" & ".join(line) + r" \\" + gap for line in lines),
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{table}",
        ]
    )


def _alignment(table: Table, index: int) -> str:
    if table.columns[index].numeric:
        return "r"
    return "l" if all(len(row[index].text) <= 20 for row in table.rows) else r"p{0.22\linewidth}"


def _title(column: Column) -> str:
    text = "Rank" if column.title == "#" else escape(column.title)
    if column.direction and len(text) > 12 and " " in text:
        text = r"\shortstack[r]{" + r"\\".join(text.split(" ", 1)) + "}"
    return text + {1: r" $\uparrow$", -1: r" $\downarrow$", 0: ""}[column.direction]


def _cell(one: Cell, column: Column) -> str:
    if not column.numeric or not re.fullmatch(r"-?[\d.]+(e[+-]\d+)?", one.text):
        return escape(one.text)
    text = _number(one.text)
    text = rf"\mathbf{{{text}}}" if one.best else text
    if one.interval:
        under = rf"{{\scriptsize ${_number(one.interval)}$}}"
        return rf"\begin{{tabular}}[t]{{@{{}}r@{{}}}}${text}$\\{under}\end{{tabular}}"
    return rf"${text} \pm {_number(one.error)}$" if one.error else f"${text}$"


def _number(text: str) -> str:
    return re.sub(r"e([+-]\d+)", lambda power: rf"\times 10^{{{int(power[1])}}}", text)
