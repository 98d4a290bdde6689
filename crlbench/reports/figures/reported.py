"""Figures of what agents report beside numbers: FAME's choices, and vectors."""

from typing import Any

import numpy as np
import polars as pl
from matplotlib.ticker import MaxNLocator
from polars import col

from ...core.errors import UsageError
from ...scoring import metrics
from ...scoring.metrics import VISIT
from .. import printable
from ..looks import COLOURS, DASHES, MARKERS
from .drawing import Drawing, clip, panels
from .selection import Selection


def warm_up(selection: Selection, width: float) -> Drawing:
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
    figure, every = panels(list(chosen), width, 1.05, extra=0.55)
    for axes, table in zip(every, chosen.values(), strict=True):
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
    labels = [clip(printable(choice), 16) for choice in choices]
    figure.legend(bars, labels, loc="outside lower center", ncols=3, frameon=False)
    runs = len(selection.runs)
    return figure.captioned(
        "The warm-up chosen for a new task, an earlier one, and the same one again, with the "
        f"number of visits in {runs} run{'s' * (runs > 1)}."
    )


def profile(selection: Selection, width: float) -> Drawing:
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
    figure, every = panels(list(vectors), width, 1.15, extra=0.55)
    for axes, table in zip(every, vectors.values(), strict=True):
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
    name = clip(printable(name).replace("_", " "), 40)
    figure.supylabel(name, fontsize=8)
    every[-1].set_xlabel("Index")
    labels = [f"{end:,}" for end in times]
    figure.legend(
        lines, labels, title=f"After {unit}", loc="outside lower center", ncols=4, frameon=False,
        columnspacing=1,
    )  # fmt: skip
    return figure.captioned(f"{name}, at {len(times)} times.", selection.describe(spread=""))
