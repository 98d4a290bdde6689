"""The notes under a board: what its numbers leave out, and why."""

import json
import math
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence

from ..results.tables import agree
from . import catalogue, metrics
from .board import Board, Row
from .constants import load_constants

MAX_NAMED = 3


def caveats(board: Board) -> list[str]:
    notes = [board.suite.note] if board.suite.note else []
    for found in _calibration, _left_out, _undefined, _standing:
        notes += found(board)
    return notes + mixed_versions(board.rows)


def listed(names: Sequence[str]) -> str:
    more = len(names) - MAX_NAMED
    return ", ".join(names[:MAX_NAMED]) + (f" and {more} more" if more > 0 else "")


def _calibration(board: Board) -> Iterator[str]:
    suite, headline = board.suite, board.metrics[0].key
    command = shlex.join(
        ["crlbench", "calibrate", "--suite", suite.source, "--budget", board.budget]
    )
    waiting = any(
        not row.estimate(headline)
        and metrics.why_undefined(row.scores, headline) != metrics.LONG_GAP
        for row in board.rows
        if row.status != "unofficial"
    )
    if suite.kind == "prediction" or not board.rows or load_constants(suite, board.budget):
        return
    if suite.score == "success":
        yield f"No score of the training curve, until the suite is calibrated: {command}"
    elif waiting:
        yield f"Raw scores only, until the suite is calibrated: {command}"


def _left_out(board: Board) -> Iterator[str]:
    undefined = {task: one.undefined for task, one in board.constants.items() if one.undefined}
    titles = {"performance": board.metrics[0].title.lower(), "transfer": "forward transfer"}
    alike = defaultdict(list)
    for task, terms in undefined.items():
        alike[" and ".join(titles.get(term, term) for term in terms)].append(task)
    for names, tasks in alike.items():
        verb, them = ("is", "it") if len(tasks) == 1 else ("are", "them")
        yield f"{listed(tasks)} {verb} left out of {names}: calibration gave {them} no sound scale."
    for term in dict.fromkeys(term for terms in undefined.values() for term in terms):
        empty = [
            str(number)
            for number, tasks in enumerate(board.suite.sequences_at(board.budget))
            if all(term in undefined.get(task, ()) for task in tasks)
        ]
        if empty:
            yield (
                f"The runs of sequence {listed(empty)} are left out of {titles.get(term, term)}, "
                "since all their tasks are."
            )


def _undefined(board: Board) -> Iterator[str]:
    labels = defaultdict(list)
    for row in board.rows:
        reasons = ((one, metrics.why_undefined(row.scores, one.key)) for one in board.metrics)
        if first := next((pair for pair in reasons if pair[1]), None):
            labels[first].append(row.label)
    for (metric, reason), names in labels.items():
        yield f"{metric.title} is undefined for {listed(names)}: in some run, {reason}."
    broken = [
        row.label
        for row in board.rows
        if any(math.isnan(row.scores[metric.key].sum()) for metric in catalogue.DISTANCES)
    ]
    if broken:
        yield f"A CF distance is undefined for {listed(broken)}: a policy gave NaN or infinity."


def _standing(board: Board) -> Iterator[str]:
    statuses = {row.status for row in board.rows}
    if old := [row.label for row in board.rows if row.superseded]:
        note = f"The code of {listed(old)} has since changed. See crlbench prune."
        board.asides.append(note)
        yield note
    if "incomplete" in statuses:
        yield "An entry short of the official grid is incomplete, and is not ranked."
    if "unofficial" in statuses:
        yield "An entry with another task length is unofficial, and has raw scores only."
    complete = [row for row in board.rows if row.status == "complete"]
    if any(not row.scores["on_grid"].all() for row in complete):
        yield "Scores include the runs off the official grid (+), and ranks do not."
    elif any(len(row.every) > len(row.scores) for row in complete):
        yield "A complete entry's runs off the official grid count only in compare and plot."
    twins = ((row, board.twin(row)) for row in board.rows if row.published)
    if differing := [
        row.label
        for row, twin in twins
        if twin and not agree(row.pool, twin.on(twin.every).results())
    ]:
        yield (
            f"Your runs of {listed(differing)} differ from the published ones, as they can on "
            "another processor, and are not pooled with them."
        )


def mixed_versions(rows: Sequence[Row]) -> list[str]:
    """crlbench's own is left out, since suites and agents have versions for what changes scores."""
    seen = defaultdict(set)
    for text in {text for row in rows for text in row.scores["versions"].unique()}:
        for package, version in json.loads(text).items():
            seen[package].add(str(version))
    mixed = [
        f"{package} ({' and '.join(sorted(seen[package]))})"
        for package in sorted(seen, key=lambda package: (package != "torch", package))
        if len(seen[package]) > 1 and package != "crlbench"
    ]
    return [f"These runs mix versions of {listed(mixed)}."] if mixed else []
