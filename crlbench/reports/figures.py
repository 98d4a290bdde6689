"""The figures. Each gives a matplotlib figure and its caption.

Entries differ by line and marker as well as by colour, and the colours are Okabe and Ito's.
"""

import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator
from polars import col

from ..core.errors import UsageError, unknown
from ..core.suite import Suite
from ..results.tables import Results
from ..scoring import metrics
from ..scoring.metrics import VISIT, TaskTable
from . import printable

COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#8C8C8C"]
DASHES = ["-", (0, (4, 1.2)), (0, (1, 1)), (0, (4, 1, 1, 1)), (0, (8, 1.5))]
MARKERS = "os^DvPX*<"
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


@dataclass(frozen=True)
class Selection:
    """Entries by label, each with runs of the same sequences and seeds."""

    suite: Suite
    constants: TaskTable
    entries: Mapping[str, Results]
    name: str | None = None  # of the diagnostic to draw

    @property
    def runs(self) -> pl.DataFrame:
        return next(iter(self.entries.values())).runs

    @property
    def one_sequence(self) -> bool:
        return self.runs["sequence"].n_unique() == 1

    @property
    def measure(self) -> str:
        return self.suite.score.upper() if self.suite.goal == "prediction" else "score"

    @property
    def scaled(self) -> bool:
        return metrics.can_normalise(self.constants)

    def first_sequence(self) -> "Selection":
        """Only the runs of one sequence: the suite's default one, if it is here."""
        here, default = set(self.runs["sequence"]), self.suite.default_sequence
        chosen = col("sequence") == (default if default in here else min(here))
        entries = {label: results.where(chosen) for label, results in self.entries.items()}
        return Selection(self.suite, self.constants, entries)

    def describe(self, bands: bool = True) -> str:
        count, sequences = len(self.runs), self.runs["sequence"]
        of = f" of sequence {sequences[0]}" if self.one_sequence else ""
        if count == 1:
            return f"One run{of}."
        return f"Mean of {count} runs{of}" + (", ± one standard error." if bands else ".")


Drawn = tuple[Figure, str]


def _lines(series: Mapping[str, pl.DataFrame], width: float, marked: bool) -> tuple[Figure, Axes]:
    """For each entry, the mean of `y` over runs against `x`, with a band."""
    labels = [textwrap.fill(label, int(width * 15)) for label in series]
    longest = max(len(line) for label in labels for line in label.splitlines())
    columns = min(max(int(width / (0.55 + 0.06 * longest)), 1), len(labels))
    columns = -(-len(labels) // -(-len(labels) // columns))  # the fewest that need no more rows
    legend_lines = -(-sum(len(label.splitlines()) for label in labels) // columns)
    figure = Figure((width, 1.2 + 0.24 * width + 0.16 * legend_lines), layout="constrained")
    axes, handles = figure.subplots(), []
    for i, table in enumerate(series.values()):
        error = (col("y").std() / pl.len().sqrt()).fill_null(0)
        points = table.drop_nulls("y").group_by("x").agg(col("y").mean(), error=error).sort("x")
        x, y, spread = (points[name].to_numpy() for name in ("x", "y", "error"))
        colour = COLOURS[i % len(COLOURS)]
        axes.fill_between(x, y - spread, y + spread, color=colour, alpha=0.15, linewidth=0)
        style: dict[str, Any] = {"color": colour, "linestyle": DASHES[i % len(DASHES)]}
        if marked or len(x) == 1:
            style |= {"marker": MARKERS[i % len(MARKERS)], "markersize": 3.2}
        handles += axes.plot(x, y, linewidth=1.1, zorder=20 - i, **style)
    figure.legend(
        handles, labels, loc="outside lower center", ncols=columns, frameon=False,
        handlelength=2.6, columnspacing=1, handletextpad=0.5,
    )  # fmt: skip
    return figure, axes


def curves(selection: Selection, width: float) -> Drawn:
    # Different sequences have different tasks at a position, so their raw scores don't average.
    scales = [c for c in selection.constants.values() if c.training_floor is not None]
    scalable = len(scales) == len(selection.constants) > 0 and all(
        c.ceiling is not None and c.ceiling > (c.training_floor or 0) for c in scales
    )
    if not scalable:
        selection = selection.first_sequence()
    y, name = col("score"), selection.measure
    if not selection.one_sequence:
        y, name = metrics.normalised_training(y, selection.constants), "normalised score"
    series = {
        label: metrics.filled_curves(results, selection.constants).select(
            x=(col("start") + col("end")) / 2, y=y
        )
        for label, results in selection.entries.items()
    }
    figure, axes = _lines(series, width, marked=False)
    lines = _mark_tasks(axes, selection, width)
    predicting = selection.suite.goal == "prediction"
    axes.set_ylabel(
        name if predicting else f"Training {name}" if " " not in name else name.capitalize()
    )
    caption = "Error after each episode." if predicting else "Scores of the training episodes."
    if not selection.one_sequence:
        caption += " 0 is random play, and 1 is Reset at the end of a task."
    if any(table["y"].has_nulls() for table in series.values()):
        caption += " A run is left out wherever its curve has no score."
    return figure, f"{caption} {selection.describe()}{lines}"


def diagnostics(selection: Selection, width: float) -> Drawn:
    """One number from `diagnostics()`, over the life."""
    scalars = {
        label: results.diagnostics.filter(col("index").is_null(), col("value").is_finite())
        for label, results in selection.entries.items()
    }
    names = {name for table in scalars.values() for name in table["name"]}
    if not names:
        raise UsageError("None of these entries reports a number in diagnostics().")
    if selection.name is None:
        raise UsageError(f"Say what to draw with --name: {printable(', '.join(sorted(names)))}.")
    if selection.name not in names:
        raise unknown("diagnostic", selection.name, names)
    series = {
        label: table.filter(name=selection.name)
        .join(selection.entries[label].curves, on=[*VISIT, "bin"])
        .select(x="end", y="value")
        for label, table in scalars.items()
        if selection.name in table["name"]
    }
    figure, axes = _lines(series, width, marked=False)
    lines = _mark_tasks(axes, selection, width)
    axes.set_ylabel(name := _clip(printable(selection.name).replace("_", " "), 40))
    return figure, f"{name}, as each entry reported it. {selection.describe()}{lines}"


def _mark_tasks(axes: Axes, selection: Selection, width: float) -> str:
    """Make the x axis a life, and give what the caption should say of it."""
    run = selection.runs.row(0, named=True)
    length, positions = run["task_length"], max(map(len, selection.runs["tasks"]))
    for position in range(1, positions):
        axes.axvline(position * length, color="0.75", linewidth=0.5, zorder=0)
    room = int(width * 14 / positions)  # characters above each task
    if selection.one_sequence and room >= 2 and positions > 1:
        for position, text in enumerate(_short_names(run["tasks"], room)):
            place = ((position + 0.5) / positions, 1.02)
            axes.annotate(text, place, xycoords="axes fraction", ha="center", fontsize=6.5)
    axes.set(xlim=(0, positions * length), xlabel=run["unit"].capitalize())
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return " Vertical lines are task boundaries." if positions > 1 else ""


def _short_names(tasks: list[str], room: int) -> list[str]:
    """Whole if they fit; else initials, if those tell them apart."""
    names, initials = map(printable, tasks), [printable(task[0]).upper() for task in tasks]
    if max(map(len, tasks)) > room and len(set(initials)) == len(set(tasks)):
        return initials
    return [_clip(name, room) for name in names]


def _clip(text: str, room: int) -> str:
    return text if len(text) <= room else text[: room - 1] + "…"


def _by_position(selection: Selection, width: float, own: bool) -> tuple[Figure, Axes, str]:
    _require_evaluations(selection)
    if not selection.scaled:
        selection = selection.first_sequence()
    constants, series = selection.constants, {}
    for label, results in selection.entries.items():
        if own:
            scores = metrics.own_scores(results).with_columns(score="own")
        else:
            scores = metrics.score_matrix(results).filter(col("first") <= col("position"))
        y = metrics.normalised(col("score"), constants) if selection.scaled else col("score")
        by_visit = scores.group_by(VISIT).agg(y=y.mean())
        series[label] = by_visit.select(x="position", y="y")
    figure, axes = _lines(series, width, marked=True)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set_xlabel("Position in the sequence")
    scale = "0 is random play, and 1 a specialist. " if selection.scaled else ""
    return figure, axes, scale + selection.describe()


def performance(selection: Selection, width: float) -> Drawn:
    figure, axes, details = _by_position(selection, width, own=False)
    name = "Average performance" if selection.scaled else f"Mean {selection.measure}"
    axes.set_ylabel(name)
    return figure, f"{name} on the tasks seen so far, after each position. {details}"


def plasticity(selection: Selection, width: float) -> Drawn:
    figure, axes, details = _by_position(selection, width, own=True)
    axes.set_ylabel(f"Own {selection.measure}")
    return figure, f"The {selection.measure} on each task at the end of its visit. {details}"


def matrix(selection: Selection, width: float) -> Drawn:
    _require_evaluations(selection)
    selection = selection.first_sequence()
    trained = selection.runs["tasks"][0].to_list()
    tasks, grids = list(dict.fromkeys(trained)), {}
    for label, results in selection.entries.items():
        means = metrics.score_matrix(results).group_by("task", "position").agg(col("score").mean())
        found = {(task, k): score for task, k, score in means.iter_rows()}
        grids[label] = np.array([[found[task, k] for k in range(len(trained))] for task in tasks])
    # Tasks have scales of their own, so each task's colours span its scores in this figure.
    low, high = (f(list(grids.values()), axis=(0, 2))[:, None] for f in (np.min, np.max))
    if selection.suite.goal == "prediction":
        low, high = high.max(), low.min()
    figure, panels = _panels(list(grids), width, 0.3 + 0.17 * min(len(tasks), 24))
    for axes, grid in zip(panels, grids.values(), strict=True):
        shade = (grid - low) / np.where(high == low, 1, high - low)
        axes.imshow(shade, cmap="cividis", vmin=0, vmax=1, aspect="auto")
        axes.set_yticks(range(len(tasks)), [_clip(printable(task), 16) for task in tasks])
        axes.xaxis.set_major_locator(MaxNLocator(12, integer=True, min_n_ticks=1))
        axes.tick_params(length=0, labelsize=7)
        axes.spines[:].set_visible(False)
        if len(trained) <= 10 and len(tasks) <= 24:
            for (g, k), score in np.ndenumerate(grid):
                axes.text(
                    k, g, f"{score:.{2 if abs(grid).max() < 2 else int(abs(score) < 100)}f}",
                    ha="center", va="center", fontsize=6.5,
                    color="black" if shade[g, k] > 0.55 else "white",
                    fontweight="bold" if trained[k] == tasks[g] else "normal",
                )  # fmt: skip
    figure.supxlabel("After position", fontsize=8)
    return figure, (
        f"The {selection.measure} on each task after each position. Lighter is better, within a "
        f"task; bold marks the task just trained on. {selection.describe(bands=False)}"
    )


def warm_up(selection: Selection, width: float) -> Drawn:
    kinds = ["new task", "earlier task", "same task"]
    kind = (
        pl.when(col("task").is_first_distinct().over("run_id")).then(pl.lit(kinds[0]))
        .when(col("task") == col("task").shift().over("run_id")).then(pl.lit(kinds[2]))
        .otherwise(pl.lit(kinds[1]))
    )  # fmt: skip
    chosen = {}
    for label, results in selection.entries.items():
        said = results.diagnostics.filter(col("name") == "warm_up", col("text").is_not_null())
        last = said.sort("bin").group_by(VISIT).agg(choice=col("text").last())
        if len(last):
            chosen[label] = metrics.visits(results).with_columns(kind=kind).join(last, on=VISIT)
    if not chosen:
        raise UsageError("None of these entries reports a warm_up choice, as fame does.")
    choices = sorted({choice for table in chosen.values() for choice in table["choice"]})
    figure, panels = _panels(list(chosen), width, 1.05, extra=0.55)
    for axes, table in zip(panels, chosen.values(), strict=True):
        counts = {k: table.filter(col("kind") == k)["choice"] for k in kinds if k in table["kind"]}
        names, left, bars = (
            [f"{k} ({len(v)})" for k, v in counts.items()],
            np.zeros(len(counts)),
            [],
        )
        for i, choice in enumerate(choices):
            share = np.array([100 * (v == choice).sum() / len(v) for v in counts.values()])
            look: dict[str, Any] = {
                "color": COLOURS[(i + 4) % 8 if i < 2 else i % 8],
                "hatch": ["", "///", "..."][i % 3],
            }
            bars.append(axes.barh(names, share, left=left, edgecolor="white", **look)[0])
            left = left + share
        axes.set(xlim=(0, 100), ylim=(len(counts) - 0.5, -0.5), xlabel="Visits (%)")
    labels = [_clip(printable(choice), 16) for choice in choices]
    figure.legend(bars, labels, loc="outside lower center", ncols=3, frameon=False)
    runs = len(selection.runs)
    return figure, (
        "The warm-up chosen for a new task, an earlier one, and the same one again, with the "
        f"number of visits in {runs} run{'s' * (runs > 1)}."
    )


def profile(selection: Selection, width: float) -> Drawn:
    """A vector from `diagnostics()`, such as the TD error along a track, at several times."""
    selection = selection.first_sequence()
    vectors = {
        label: results.diagnostics.drop_nulls("index").join(results.curves, on=[*VISIT, "bin"])
        for label, results in selection.entries.items()
    }
    vectors = {label: table for label, table in vectors.items() if len(table)}
    if not vectors:
        raise UsageError("None of these entries reports a vector in diagnostics().")
    name, unit = min(next(iter(vectors.values()))["name"]), selection.runs["unit"][0]
    ends = next(iter(vectors.values()))["end"].unique().sort()
    times = ends.gather(np.unique(np.geomspace(1, len(ends), 4).round().astype(int)) - 1)
    figure, panels = _panels(list(vectors), width, 1.15, extra=0.55)
    for axes, table in zip(panels, vectors.values(), strict=True):
        lines = []
        for i, end in enumerate(times):
            rows = table.filter(col("name") == name, col("end") == end)
            means = rows.group_by("index").agg(col("value").mean()).sort("index")
            look: dict[str, Any] = {
                "color": COLOURS[i],
                "linestyle": DASHES[i],
                "marker": MARKERS[i],
            }
            lines += axes.plot(
                means["index"], means["value"], linewidth=1.1, markersize=2.5, **look
            )
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    name = _clip(printable(name).replace("_", " "), 40)
    figure.supylabel(name, fontsize=8)
    panels[-1].set_xlabel("Index")
    labels = [f"{end:,}" for end in times]
    figure.legend(
        lines, labels, title=f"After {unit}", loc="outside lower center", ncols=4, frameon=False,
        columnspacing=1,
    )  # fmt: skip
    return figure, f"{name}, at {len(times)} times. {selection.describe(bands=False)}"


def _panels(
    titles: list[str], width: float, height: float, extra: float = 0.25
) -> tuple[Figure, list[Axes]]:
    """One panel for each entry, side by side where there is room."""
    columns = min(max(int(width / 3), 1), len(titles))
    rows = -(-len(titles) // columns)
    figure = Figure((width, rows * height + extra), layout="constrained")
    panels: list[Axes] = []
    for i, title in enumerate(titles):
        shared = {"sharex": panels[0], "sharey": panels[0]} if panels else {}
        panels.append(figure.add_subplot(rows, columns, i + 1, **shared))
        panels[-1].set_title(_clip(title, int(12 * width / columns)), loc="left", pad=3)
        panels[-1].tick_params(labelbottom=i >= len(titles) - columns, labelleft=i % columns == 0)
    return figure, panels


def _require_evaluations(selection: Selection) -> None:
    if not len(next(iter(selection.entries.values())).evaluations):
        raise UsageError(f"{selection.suite.name} has no evaluations to draw. Try: plot curves")


FIGURES: dict[str, Callable[[Selection, float], Drawn]] = {
    "curves": curves,
    "matrix": matrix,
    "performance": performance,
    "plasticity": plasticity,
    "warm-up": warm_up,
    "profile": profile,
    "diagnostics": diagnostics,
}
