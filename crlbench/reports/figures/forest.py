"""One entry's differences from the others, as a forest plot."""

from collections.abc import Mapping

from ...scoring.board import Row
from ...scoring.contrasts import Contrasts
from .. import printable
from ..looks import Look
from .drawing import Drawing, clip


def forest(found: Contrasts, looks: Mapping[Row, Look], width: float) -> Drawing:
    figure = Drawing.sized(width, 0.75 + 0.18 * len(found.others))
    axes, name, room = figure.subplots(), printable(found.row.label), int(7 * width)
    axes.axvline(0, color="0.6", linewidth=0.7, zorder=0)
    for y, one in enumerate(found.others):
        look, difference = looks[one.row], one.difference
        if difference.low is not None and difference.high is not None:
            axes.hlines(y, difference.low, difference.high, color=look.colour, linewidth=1.2)
        filling = look.colour if one.outcome else "white"
        axes.plot(difference.value, y, "o", color=look.colour, markersize=4.5, mfc=filling)
    labels = [clip(printable(one.row.label), room) for one in found.others]
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.locator_params(axis="x", nbins=max(int(width), 2))  # The names take much of the width.
    axes.spines["left"].set_visible(False)
    axes.set_xlabel(f"{clip(name, room)} − the other")
    side, measure = "right" if found.metric.direction > 0 else "left", found.metric.title.lower()
    axes.set_title(found.metric.title)
    counts = sorted({one.difference.runs for one in found.others})
    runs = f"{counts[0]} to {counts[-1]}" if len(counts) > 1 else counts[0]
    left_out = ", ".join(printable(row.label) for row in found.left_out)
    return figure.captioned(
        f"The mean paired difference in {measure} between {name} and each other entry, over "
        f"{runs} pair{'s' * (counts != [1])} of runs.",
        f"To the {side} of the line, {name} is better.",
        f"The 95% intervals are corrected for the {len(labels)} comparisons." * (len(labels) > 1),
        "A hollow point is a difference that the runs cannot tell from zero."
        * any(not one.outcome for one in found.others),
        f"Left out, for want of a shared run with a score: {left_out}." * bool(left_out),
    )
