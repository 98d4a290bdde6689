"""A line for each entry: together, with some highlighted, or each in a panel of its own."""

import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from polars import col

from ...core.protocol import Array
from .drawing import Drawing, columns_for, panels
from .selection import Selection

MAX_TOGETHER = 6  # more lines than this get panels
MAX_MARKED = 20  # points on a line that has markers
PANEL_INCHES = 1.25
POINTS_AN_INCH = 40  # more than this are smoothed


@dataclass(frozen=True)
class _Line:
    x: Array
    y: Array
    error: Array

    @classmethod
    def of(cls, table: pl.DataFrame) -> "_Line":
        error = (col("y").std() / pl.len().sqrt()).fill_null(0)
        points = table.drop_nulls("y").group_by("x").agg(col("y").mean(), error=error).sort("x")
        return cls(*(points[name].to_numpy() for name in ("x", "y", "error")))


@dataclass(frozen=True)
class Lines:
    figure: Drawing
    axes: list[Axes]
    note: str  # what the caption should say of how they are drawn

    def name_axes(self, x: str, y: str) -> None:
        if len(self.axes) == 1:
            self.axes[0].set(xlabel=x, ylabel=y)
        else:
            self.figure.supxlabel(x, fontsize=8)
            self.figure.supylabel(y, fontsize=8)


def lines(
    selection: Selection, series: Mapping[str, pl.DataFrame], width: float, by_position: bool
) -> Lines:
    """For each entry, the mean of `y` over runs against `x`, with a band.

    Each table also has `run_id` and, unless x is the position itself, `position`.
    """
    apart = selection.panels
    if apart is None:
        apart = len(series) > MAX_TOGETHER and not selection.highlight
    inches = width / columns_for(len(series), width, PANEL_INCHES) if apart else width
    series, smoothing = _smoothed(series, selection.smooth, inches, by_position)
    found = {label: _Line.of(table) for label, table in series.items()}
    layout = _apart if apart and len(found) > 1 else _together
    figure, axes, note = layout(selection, found, width, by_position)
    return Lines(figure, axes, f"{smoothing} {note}".strip())


def _smoothed(
    series: Mapping[str, pl.DataFrame], window: int | None, inches: float, by_position: bool
) -> tuple[Mapping[str, pl.DataFrame], str]:
    """Each run is smoothed by itself, so that the band is still the error of the line."""
    if window is None:
        points = max(table["x"].n_unique() for table in series.values())
        window = 1 if by_position else int(points / inches / POINTS_AN_INCH) | 1
    if window == 1:
        return series, ""
    mean = col("y").rolling_mean(window, min_samples=1, center=True)
    within = ["run_id"] if by_position else ["run_id", "position"]
    y = pl.when(col("y").is_not_null()).then(mean.over(within))
    smoothed = {label: table.sort("x").with_columns(y=y) for label, table in series.items()}
    over = "positions" if by_position else "bins of one task"
    return smoothed, f"Each point is a moving average of up to {window} {over}."


def _draw(
    axes: Axes, line: _Line, selection: Selection, label: str, marked: bool, **changes: Any
) -> Line2D:
    look = selection.looks[label]
    style: dict[str, Any] = {"color": look.colour, "linestyle": look.dash, "linewidth": 1.1}
    if (marked and len(line.x) <= MAX_MARKED) or len(line.x) == 1:
        style |= {"marker": look.marker, "markersize": 3}
    if "alpha" not in changes:  # a faded line has no band
        low, high = line.y - line.error, line.y + line.error
        axes.fill_between(line.x, low, high, color=look.colour, alpha=0.17, linewidth=0, zorder=3)
    return axes.plot(line.x, line.y, label=label, **style | changes)[0]


def _together(
    selection: Selection, found: Mapping[str, _Line], width: float, marked: bool
) -> tuple[Drawing, list[Axes], str]:
    labels = [textwrap.fill(label, int(width * 15)) for label in found]
    longest = max(len(line) for label in labels for line in label.splitlines())
    columns = columns_for(len(labels), width, 0.55 + 0.06 * longest)
    legend_lines = -(-sum(len(label.splitlines()) for label in labels) // columns)
    figure = Drawing.sized(width, 1.2 + 0.24 * width + 0.16 * legend_lines)
    axes, handles = figure.subplots(), []
    faded = 0 < len(selection.highlight) < len(found) and len(found) > MAX_TOGETHER
    for i, (label, line) in enumerate(found.items()):
        style: dict[str, Any] = {"zorder": 30 - i}
        if label in selection.highlight:
            style = {"zorder": 60 - i, "linewidth": 1.8}
            style |= {"linestyle": "-"} if len(selection.highlight) == 1 else {}
        elif faded:
            style = {"zorder": 2, "linewidth": 0.7, "alpha": 0.5, "markersize": 2}
        handles.append(_draw(axes, line, selection, label, marked, **style))
    figure.legend(
        handles, labels, loc="outside lower center", ncols=columns, frameon=False,
        handlelength=2.6, columnspacing=1, handletextpad=0.5,
    )  # fmt: skip
    return figure, [axes], "The faint lines are drawn without bands." if faded else ""


def _apart(
    selection: Selection, found: Mapping[str, _Line], width: float, marked: bool
) -> tuple[Drawing, list[Axes], str]:
    figure, every = panels(list(found), width, 1.05, extra=0.4, least=PANEL_INCHES)
    repeated = [label for label in found if label in selection.highlight]
    for axes, label in zip(every, found, strict=True):
        _draw(axes, found[label], selection, label, marked, linestyle="-", zorder=5)
        for other, line in found.items():
            if other in repeated and other != label:
                _draw(axes, line, selection, other, False, alpha=0.9, linewidth=0.7, zorder=4)
            elif other != label and not repeated:
                axes.plot(line.x, line.y, color="0.86", linewidth=0.5, zorder=1)
        axes.tick_params(labelsize=7)
    behind = " and ".join(repeated) or "the other entries, in grey"
    return figure, every, f"The thin lines in each panel are {behind}."
