"""What all the figures share: their style, their caption, and panels."""

import io
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

STYLE = {
    "font.size": 8,
    "axes.titlesize": 8,
    "legend.fontsize": 7.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "text.parse_math": False,  # a name such as a$b$ is text
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
    "svg.hashsalt": "crlbench",
}


def styled() -> AbstractContextManager[None]:
    return matplotlib.style.context(["default", STYLE])


class Drawing(Figure):
    """A matplotlib figure with a `caption`. It keeps its style whenever it is saved."""

    caption = ""

    @classmethod
    def sized(cls, width: float, height: float) -> "Drawing":
        return cls((width, height), layout="constrained")

    def captioned(self, *sentences: str) -> "Drawing":
        self.caption = " ".join(filter(None, sentences))
        return self

    def savefig(self, *args: Any, **options: Any) -> None:
        with styled():
            super().savefig(*args, **options)

    def image(self, file_type: str) -> bytes:
        undated = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(file_type)
        file, dots = io.BytesIO(), 300 if self.get_figwidth() < 5 else 200
        self.savefig(file, format=file_type, dpi=dots, metadata=undated)
        return file.getvalue()

    def _repr_png_(self) -> bytes:
        return self.image("png")


def clip(text: str, room: int) -> str:
    """From the middle, since the end of a name is what tells an ablation's entries apart."""
    start = (room + 2) // 3
    return text if len(text) <= room else f"{text[:start]}…{text[len(text) + start + 1 - room :]}"


def columns_for(count: int, width: float, least: float) -> int:
    """The fewest that need no more rows than columns of the `least` width would."""
    rows = -(-count // max(int(width / least), 1))
    return -(-count // rows)


def panels(
    titles: Sequence[str], width: float, height: float, extra: float = 0.25, least: float = 3
) -> tuple[Drawing, list[Axes]]:
    """One panel for each entry, side by side where each can have the `least` width."""
    columns = columns_for(len(titles), width, least)
    rows = -(-len(titles) // columns)
    figure = Drawing.sized(width, rows * height + extra)
    grid, found = figure.add_gridspec(rows, columns), list[Axes]()
    for i, title in enumerate(titles):
        shared = {"sharex": found[0], "sharey": found[0]} if found else {}
        found.append(axes := figure.add_subplot(grid[i], **shared))
        axes.set_title(clip(title, int(15 * (width - 0.5) / columns)), loc="left", pad=3)
        axes.tick_params(labelbottom=i >= len(titles) - columns, labelleft=i % columns == 0)
    return figure, found
