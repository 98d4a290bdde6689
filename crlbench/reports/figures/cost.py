"""The headline score against what it costs, with the Pareto front."""

from collections.abc import Mapping

from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, LogLocator
from matplotlib.transforms import Bbox

from ...core.errors import UsageError
from ...scoring import catalogue
from ...scoring.caveats import listed
from .drawing import Drawing, clip
from .selection import Selection

Point = tuple[float, float]
FRONT = "Pareto front"
# Where a name may stand beside its point, in points, the nearest first.
PLACES = [(side * 4, y) for y in (0, 5, -5, 10, -10, 16, -16, 23, -23, 31, -31) for side in (1, -1)]


def cpu(selection: Selection, width: float) -> Drawing:
    figure = _against(selection, width, "cpu_seconds", "CPU time of a run", "s")
    return figure.captioned(figure.caption, "Times compare only if one machine made the runs.")


def memory(selection: Selection, width: float) -> Drawing:
    return _against(selection, width, "state_bytes", "size of the agent's state", "B")


def pareto_front(points: Mapping[str, Point]) -> list[str]:
    """Of (cost, merit) pairs, those that no other matches in both and beats in one."""
    return [
        label
        for label, (cost, merit) in sorted(points.items(), key=lambda item: item[1])
        if not any(c <= cost and m >= merit and (c, m) != (cost, merit) for c, m in points.values())
    ]


def _against(selection: Selection, width: float, key: str, name: str, unit: str) -> Drawing:
    metric, rows = catalogue.main_metrics(selection.suite)[0], selection.rows
    scores = {label: one for label, row in rows.items() if (one := row.estimate(metric.key))}
    if not scores:
        raise UsageError(f"None of these entries has a {metric.title.lower()} to draw.")
    # What learns nothing costs next to nothing, and would stretch the axis over empty decades.
    floors = [label for label in scores if rows[label].control == "learns-nothing"]
    costs = {x: cost for x in scores if x not in floors and (cost := rows[x].mean(key))}
    if not costs:
        raise UsageError(f"No learner among these entries has a recorded {key}.")
    figure = Drawing.sized(width, 1.5 + 0.3 * width)
    axes = figure.subplots()
    for label, spent in costs.items():
        look, score = selection.looks[label], scores[label]
        size = 8 if label in selection.highlight else 5
        axes.plot(spent, score.value, look.marker, color=look.colour, markersize=size, label=label)
        if score.low is not None and score.high is not None:
            axes.vlines(spent, score.low, score.high, color=look.colour, linewidth=0.7, alpha=0.6)
    # Scores that differ only by rounding are tied.
    merits = {x: metric.direction * float(f"{scores[x].value:.11g}") for x in costs}
    front = pareto_front({x: (costs[x], merits[x]) for x in costs})
    axes.step(
        [costs[label] for label in front], [scores[label].value for label in front],
        where="post", color="0.6", linewidth=0.9, zorder=1, label=FRONT,
    )  # fmt: skip
    least, most = min(costs.values()), max(costs.values())
    margin = max((most / least) ** 0.2, 1.3)
    axes.set(xscale="log", xlim=(least / margin, most * margin))
    axes.set(xlabel=name[0].upper() + name[1:], ylabel=metric.title)
    steps = (1, 1.5, 2, 3, 5, 7) if most / least < 4 else (1, 2, 5) if most / least < 30 else (1,)
    axes.xaxis.set_major_locator(LogLocator(subs=steps))
    axes.xaxis.set_major_formatter(EngFormatter("B") if unit == "B" else "{x:g} s")
    axes.minorticks_off()
    points = {label: (costs[label], scores[label].value) for label in costs}
    for label in floors:
        axes.axhline(scores[label].value, color="0.7", linewidth=0.6, linestyle=":", zorder=0)
        points[label] = axes.get_xlim()[0], scores[label].value
    _name_points(figure, axes, points, selection)
    missing = [label for label in rows if label not in points]
    return figure.captioned(
        f"{metric.title} against the {name}.",
        selection.describe(", with a 95% interval"),
        f"The grey steps are the Pareto front of the means: {', '.join(front)}.",
        "Dotted lines are controls that learn nothing." * bool(floors),
        f"Not measured: {listed(missing)}." * bool(missing),
    )


def _name_points(
    figure: Drawing, axes: Axes, points: Mapping[str, Point], selection: Selection
) -> None:
    """Each name takes a near place in which it covers no point or name, and few lines."""
    figure.draw_without_rendering()
    frame, dot = axes.get_window_extent(), 2.5 * figure.dpi / 72
    centres = axes.transData.transform(list(points.values()))
    taken = [Bbox.from_extents(x - dot, y - dot, x + dot, y + dot) for x, y in centres]
    strokes = [one for bars in axes.collections for one in bars.get_paths()]
    strokes += [line.get_path() for line in axes.lines if line.get_label() == FRONT]
    drawn = [axes.transData.transform_path(path) for path in strokes]
    for (label, point), (x, y) in zip(points.items(), centres, strict=True):
        colour = selection.looks[label].colour
        text = axes.annotate(
            clip(label, 28), point, (0, 0), textcoords="offset points", va="center", fontsize=6.5,
            color=colour, fontweight="bold" if label in selection.highlight else "normal",
        )  # fmt: skip
        text.set_in_layout(False)
        size, scale = text.get_window_extent().size, figure.dpi / 72
        boxes, faults = {}, {}
        for across, up in PLACES:
            left, bottom = x + across * scale - size[0] * (across < 0), y + up * scale - size[1] / 2
            box = boxes[across, up] = Bbox.from_bounds(left, bottom, *size)
            inside = frame.x0 <= box.x0 and box.x1 <= frame.x1 + dot and frame.y0 <= box.y0
            crossed = sum(path.intersects_bbox(box, filled=False) for path in drawn)
            crossed += selection.rows[label].control == "learns-nothing" and not up
            outside = not inside or box.y1 > frame.y1 + 2 * dot
            faults[across, up] = 10 * (outside + box.count_overlaps(taken)) + crossed + abs(up) / 12
        across, up = min(PLACES, key=faults.__getitem__)
        text.set(position=(across, up), ha="left" if across > 0 else "right")
        taken.append(boxes[across, up])
        if abs(up) > 5:
            leader = {"arrowstyle": "-", "color": colour, "linewidth": 0.4, "shrinkA": 0}
            axes.annotate("", point, (across, up), textcoords="offset points", arrowprops=leader)
