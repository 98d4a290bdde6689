"""booktabs tables that compile with pdflatex and no other package."""

import unicodedata

from ..scoring.board import Board
from .tables import MISSING, Cell, Column, Table, heading, notes, tables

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


def board_latex(board: Board) -> str:
    found = tables(board, narrow=True)
    parts = [r"% Needs \usepackage{booktabs}."]
    for table in found:
        caption = [
            f"{table.title} ({heading(board)}).",
            *(notes(board) if table is found[0] else []),
        ]
        parts.append(_table(table, escape(" ".join(caption))))
    return "\n\n".join(parts) + "\n"


def _table(table: Table, caption: str) -> str:
    alignments = "".join(_alignment(table, i) for i in range(len(table.columns)))
    lines = []
    for row in table.rows:
        lines.append([_cell(one, column) for one, column in zip(row, table.columns, strict=True)])
        if any(one.interval for one in row):
            lines.append([one.interval and rf"{{\scriptsize ${one.interval}$}}" for one in row])
    return "\n".join(
        [
            r"\begin{table}[htbp]",
            r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
            rf"\caption{{{caption}}}\smallskip",
            rf"\begin{{tabular}}{{{alignments}}}",
            r"\toprule",
            " & ".join(map(_title, table.columns)) + r" \\",
            r"\midrule",
            *(" & ".join(line) + r" \\" for line in lines),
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
    text = escape(column.title)
    if column.direction and len(text) > 12 and " " in text:
        text = r"\shortstack[r]{" + r"\\".join(text.split(" ", 1)) + "}"
    return text + {1: r" $\uparrow$", -1: r" $\downarrow$", 0: ""}[column.direction]


def _cell(one: Cell, column: Column) -> str:
    if not column.numeric or one.text == MISSING:
        return escape(one.text)
    if one.error and "e" not in one.text + one.error:
        return rf"${one.text} \pm {one.error}$"
    return " ".join(filter(None, [one.text, one.error and rf"$\pm$ {one.error}"])).replace(
        "-", "$-$"
    )
