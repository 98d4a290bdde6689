"""Figures that follow a life: its training curves, diagnostics and evaluations."""

from matplotlib.ticker import EngFormatter, MaxNLocator
from polars import col

from ...core.errors import UsageError, unknown
from ...scoring import metrics
from ...scoring.metrics import VISIT
from .. import printable
from .drawing import Drawing, clip
from .lines import Lines, lines
from .selection import Selection


def curves(selection: Selection, width: float) -> Drawing:
    # Different sequences have different tasks at a position, so their raw scores don't average.
    # Nor can the raw scores of a long sequence be read, with no room for its tasks' names.
    scales = [c for c in selection.constants.values() if c.training_floor is not None]
    scalable = len(scales) == len(selection.constants) > 0 and all(
        c.ceiling is not None and c.ceiling > (c.training_floor or 0) for c in scales
    )
    if not scalable:
        selection = selection.first_sequence()
    y, name, scale = col("score"), f"Training {selection.measure}", ""
    if scalable and (not selection.one_sequence or selection.suite.scored_as == "plasticity"):
        y, name = metrics.normalised_training(y, selection.constants), "Normalised score"
        scale = "0 is random play, and 1 is a specialist at the end of its training."
    series = {
        label: metrics.filled_curves(results, selection.constants).select(
            *VISIT, x=(col("start") + col("end")) / 2, y=y
        )
        for label, results in selection.entries.items()
    }
    predicting = selection.suite.goal == "prediction"
    drawn = lines(selection, series, width, by_position=False)
    boundaries = _over_a_life(drawn, selection, width, selection.measure if predicting else name)
    gaps = any(table["y"].has_nulls() for table in series.values())
    return drawn.figure.captioned(
        "Error after each episode." if predicting else "Scores of the training episodes.",
        scale,
        "A run is left out wherever its curve has no score." * gaps,
        selection.describe(),
        drawn.note,
        boundaries,
    )


def diagnostics(selection: Selection, width: float) -> Drawing:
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
        .select(*VISIT, x="end", y="value")
        for label, table in scalars.items()
        if selection.name in table["name"]
    }
    drawn = lines(selection, series, width, by_position=False)
    name = clip(printable(selection.name).replace("_", " "), 40)
    boundaries = _over_a_life(drawn, selection, width, name)
    return drawn.figure.captioned(
        f"{name}, as each entry reported it.", selection.describe(), drawn.note, boundaries
    )


def _over_a_life(drawn: Lines, selection: Selection, width: float, name: str) -> str:
    """Make the x axis a life, and give what the caption should say of it."""
    run, alone = selection.runs.row(0, named=True), len(drawn.axes) == 1
    length, positions = run["task_length"], max(map(len, selection.runs["tasks"]))
    marked = 1 < positions <= (15 * width if alone else 12)  # more would hide the curves
    for axes in drawn.axes:
        for position in range(1, positions) if marked else ():
            axes.axvline(position * length, color="0.75", linewidth=0.5 if alone else 0.3, zorder=0)
        axes.set_xlim(0, positions * length)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        if not alone:
            axes.xaxis.set_major_locator(MaxNLocator(4, prune="upper"))
    drawn.name_axes(run["unit"].capitalize(), name)
    room = int(width * 14 / positions)  # characters above each task
    named = selection.one_sequence and marked
    if named and alone and room >= 2:
        for position, text in enumerate(_short_names(run["tasks"], room)):
            place = ((position + 0.5) / positions, 1.02)
            drawn.axes[0].annotate(text, place, xycoords="axes fraction", ha="center", fontsize=6.5)
    elif named and not alone:
        return f"Vertical lines divide the tasks: {printable(', '.join(run['tasks']))}."
    return "Vertical lines are task boundaries." * marked


def _short_names(tasks: list[str], room: int) -> list[str]:
    """Whole if they fit; else initials, if those tell them apart."""
    names, initials = map(printable, tasks), [printable(task[0]).upper() for task in tasks]
    if max(map(len, tasks)) > room and len(set(initials)) == len(set(tasks)):
        return initials
    return [clip(name, room) for name in names]


def performance(selection: Selection, width: float) -> Drawing:
    name = "Average performance" if selection.scaled else f"Mean {selection.measure}"
    about = f"{name} on the tasks seen so far, after each position."
    return _by_position(selection, width, name, about, own=False)


def plasticity(selection: Selection, width: float) -> Drawing:
    about = f"The {selection.measure} on each task at the end of its visit."
    return _by_position(selection, width, f"Own {selection.measure}", about, own=True)


def _by_position(selection: Selection, width: float, name: str, about: str, own: bool) -> Drawing:
    if not selection.scaled:
        selection = selection.first_sequence()
    constants, series = selection.constants, {}
    for label, results in selection.entries.items():
        if own:
            scores = metrics.own_scores(results).with_columns(score="own")
        else:
            scores = metrics.score_matrix(results).filter(col("first") <= col("position"))
        y = metrics.normalised(col("score"), constants) if selection.scaled else col("score")
        series[label] = scores.group_by(VISIT).agg(y=y.mean()).rename({"position": "x"})
    drawn = lines(selection, series, width, by_position=True)
    ticks = 10 if len(drawn.axes) == 1 else 4
    drawn.axes[0].xaxis.set_major_locator(MaxNLocator(ticks, integer=True, min_n_ticks=1))
    drawn.name_axes("Position in the sequence", name)
    scale = "0 is random play, and 1 a specialist." * selection.scaled
    return drawn.figure.captioned(about, scale, selection.describe(), drawn.note)
