"""The score matrix of one sequence, as a heat map."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.ticker import MaxNLocator
from polars import col

from ...core.protocol import Array
from ...scoring import metrics
from .. import printable
from .drawing import Drawing, clip, panels
from .selection import Selection

MAX_WRITTEN = 10  # positions, up to which each cell has room for its number
MAX_NAMED = 24  # rows


def matrix(selection: Selection, width: float) -> Drawing:
    selection = selection.first_sequence()
    trained = selection.runs["tasks"][0].to_list()
    tasks, grids = list(dict.fromkeys(trained)), {}
    for label, results in selection.entries.items():
        means = metrics.score_matrix(results).group_by("task", "position").agg(col("score").mean())
        grids[label] = grid = np.full((len(tasks), len(trained)), np.nan)
        for task, position, score in means.iter_rows():
            grid[tasks.index(task), position] = score
    shades, scale, meaning = _shades(selection, grids, tasks)
    values, own = np.array(list(shades.values())), [tasks.index(task) for task in trained]
    colours = ScalarMappable(
        Normalize(np.nanmin(values), np.nanmax(values)),
        "cividis_r" if selection.suite.goal == "prediction" else "cividis",
    )
    written = len(trained) <= MAX_WRITTEN
    if selection.suite.rules(selection.budget).tasks == "current":
        # Each column has one cell, so each entry needs only a row.
        figure = Drawing.sized(width, 1.1 + 0.17 * len(grids))
        every = [figure.subplots()]
        raw, shade = (np.array([*x.values()])[:, own, range(len(own))] for x in (grids, shades))
        _heat(every[0], raw, shade, list(grids), colours, [], written)
        about, marks = f"The {selection.measure} on each task at the end of its visit.", ""
    else:
        height = 0.3 + (0.17 * len(tasks) if len(tasks) <= MAX_NAMED else 2.4)
        figure, every = panels(list(grids), width, height, extra=0.75)
        for axes, label in zip(every, grids, strict=True):
            _heat(axes, grids[label], shades[label], tasks, colours, own, written)
        about = f"The {selection.measure} on each task after each position."
        marks = f"{'Bold' if written else 'A dot'} marks the task just trained on."
        marks += " Blank cells were not evaluated." * bool(np.isnan(values).any())
    figure.supxlabel("After position", fontsize=8)
    bar = figure.colorbar(
        colours,
        ax=every,
        location="top",
        shrink=min(2.4 / width, 0.8),
        aspect=30,
        pad=0.1 / figure.get_figheight(),
    )
    bar.set_label(scale[0].upper() + scale[1:])
    bar.ax.tick_params(labelsize=7, length=2)
    if scale == _WITHIN:
        bar.set_ticks([0, 1], labels=["lowest", "highest"])
    numbers = "The numbers are raw." * (written and scale != selection.measure)
    return figure.captioned(about, meaning, numbers, marks, selection.describe(spread=""))


_WITHIN = "Within each task"


def _shades(
    selection: Selection, grids: Mapping[str, Array], tasks: list[str]
) -> tuple[Mapping[str, Array], str, str]:
    """What the colours show, its name, and the caption's sentence. Tasks' raw scales differ."""
    known = [selection.constants.get(task) for task in tasks]
    if all(one and metrics.can_normalise({"": one}) for one in known):
        low, high = np.array([[one.floor, one.reference] for one in known if one]).T[..., None]
        scale, meaning = "Normalised score", "In the colours, 0 is random play and 1 a specialist."
    else:
        every = np.array(list(grids.values()))
        low, high = (f(every, axis=(0, 2))[:, None] for f in (np.nanmin, np.nanmax))
        once = selection.suite.rules(selection.budget).tasks == "current"
        if selection.suite.goal == "prediction" or once or (low == high).all():
            return grids, selection.measure, "Lighter is better."
        scale, meaning = _WITHIN, "The colours span each task's own scores in this figure."
    span = np.where(high == low, 1, high - low)
    return {label: (grid - low) / span for label, grid in grids.items()}, scale, meaning


def _heat(
    axes: Axes,
    scores: Array,
    shades: Array,
    names: list[str],
    colours: ScalarMappable,
    own: list[int],
    written: bool,
) -> None:
    """`own` has the row to mark in each column."""
    low, high = colours.get_clim()
    axes.imshow(shades, colours.cmap, vmin=low, vmax=high, aspect="auto", interpolation="none")
    rows = range(0, len(names), 1 if len(names) <= MAX_NAMED else -(-len(names) // 16))
    axes.set_yticks(rows, [clip(printable(names[row]), 20) for row in rows])
    axes.xaxis.set_major_locator(MaxNLocator(10, integer=True, min_n_ticks=1))
    axes.tick_params(length=0, labelsize=7)
    axes.spines[:].set_visible(False)
    inks = np.where(colours.to_rgba(shades)[..., 1] > 0.52, "black", "white")
    if not written:
        at = np.arange(len(own))
        axes.scatter(at, own, s=min(90 / len(inks[0]), 4), c=list(inks[own, at]), linewidths=0)
        return
    for row, k in np.argwhere(~np.isnan(scores)):
        places = 2 if np.nanmax(abs(scores)) < 2 else int(abs(scores[row, k]) < 100)
        axes.text(
            k, row, f"{scores[row, k]:.{places}f}", ha="center", va="center", fontsize=6.5,
            color=inks[row, k], fontweight="bold" if own and own[k] == row else "normal",
        )  # fmt: skip
