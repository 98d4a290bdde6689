"""How each entry is drawn. That does not depend on which others are in the figure.

A published name has one look on every suite, and no two on one board share a colour until the
colours run out. The user's own entries have brighter colours, which their names choose. Lines
and markers differ too, for readers who cannot tell the colours apart.
"""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

from ..core.catalogue import list_agents
from ..core.files import digest, slug
from ..scoring.board import Board, Row

# Okabe and Ito's come first.
COLOURS = [
    "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#332288", "#999933",
    "#882255", "#8C6D46", "#9B8AE0", "#1B5E20", "#F08A80", "#5CC8B5", "#A6C94A", "#3D5A6C",
]  # fmt: skip
OWN_COLOURS = [
    "#000000", "#E6002E", "#1F3BFF", "#00A800", "#A000E6", "#00B4D0", "#FF3DB8", "#B38600",
]  # fmt: skip
GREYS = ["#999999", "#555555"]  # of the controls
DASHES = ["-", (0, (4, 1.2)), (0, (1.5, 0.8)), (0, (4, 1, 1, 1)), (0, (8, 1.5))]
MARKERS = "os^DvPX*<"


@dataclass(frozen=True)
class Look:
    colour: str
    dash: Any
    marker: str

    @classmethod
    def numbered(cls, colour: str, number: int) -> "Look":
        return cls(colour, DASHES[number % len(DASHES)], MARKERS[number % len(MARKERS)])


@functools.cache
def _published() -> dict[str, Look]:
    """By the entries' file names. Those that are on the most boards choose first."""
    boards = defaultdict(set)
    for path in Path(str(resources.files("crlbench.leaderboards"))).glob("*/*/*.parquet"):
        boards[path.stem].add(path.parent)
    controls = [name for name, forms in list_agents().items() if forms and forms[0].control]
    looks = {name: Look.numbered(GREYS[i % 2], i + 1) for i, name in enumerate(controls)}
    numbers: dict[str, int] = {}
    for name in sorted(boards.keys() - looks.keys(), key=lambda name: (-len(boards[name]), name)):
        taken = {number for other, number in numbers.items() if boards[other] & boards[name]}
        numbers[name] = number = next(i for i in itertools.count() if i not in taken)
        looks[name] = Look.numbered(COLOURS[number % len(COLOURS)], number)
    return looks


def published_look(name: str) -> Look | None:
    return _published().get(slug(name))


def own_looks(names: Iterable[str], in_order: bool = False) -> dict[str, Look]:
    """Each takes the colour that its name chooses, unless an earlier one has it."""
    numbers: dict[str, int] = {}
    count = len(OWN_COLOURS)
    for name in dict.fromkeys(names):
        first = 0 if in_order else int(digest(name), 16)
        start = len(numbers) // count * count  # the colours come round again with other lines
        choices = (start + (first + i) % count for i in range(count))
        numbers[name] = next(number for number in choices if number not in numbers.values())
    return {name: Look.numbered(OWN_COLOURS[i % count], i) for name, i in numbers.items()}


def looks_of(board: Board) -> dict[Row, Look]:
    """Her oldest entries choose first, so that a new one changes no other's look."""
    files = {row.fact("entry_id"): row.fact("file") for row in board.rows if row.published}

    def usual(row: Row) -> Look | None:
        if file := files.get(row.fact("entry_id")):
            return published_look(Path(file).stem)
        unchanged = row.label == row.fact("agent_source")
        return published_look(row.label) if unchanged else None

    def made(row: Row) -> float:
        paths = filter(Path.exists, map(Path, row.every["file"]))
        return min((path.stat().st_mtime for path in paths), default=0)

    found = {row: usual(row) for row in board.rows}
    own = own_looks(row.label for row in sorted((x for x in found if not found[x]), key=made))
    return {row: look or own[row.label] for row, look in found.items()}
