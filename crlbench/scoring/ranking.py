"""A board's order, and the range of ranks that the runs allow each entry."""

import functools
import math
import typing

import numpy as np

from . import catalogue
from .board import PAIR, Board, Row, Status, Trust
from .statistics import all_pairs


def rank_rows(board: Board) -> None:
    headline = board.metrics[0]

    @functools.cache
    def official(row: Row) -> Row:
        """No seeds are picked or added."""
        whole = row.status != "complete" or row.scores["on_grid"].all()
        return row if whole else row.on(row.scores.filter("on_grid"))

    @functools.cache
    def merit(row: Row) -> float:
        found = official(row).estimate(headline.key, board.statistic)
        return headline.direction * found.value if found else -math.inf

    order = typing.get_args(Status)
    board.rows.sort(key=lambda row: (order.index(row.status), -merit(row), row.label))
    scored = [row for row in board.rows if row.status == "complete" and merit(row) > -math.inf]
    # Her own runs of a published entry are no rival to it, and take its rank.
    rivals: dict[str, Row] = {}
    for row in sorted((row for row in scored if not row.control), key=lambda r: not r.published):
        rivals.setdefault(row.fact("entry_id"), row)
    if not (learners := list(rivals.values())):
        return

    # Complete entries hold the same runs in the same order, and lack a score in the same ones.
    scores = np.array([official(row).values(headline.key).to_numpy() for row in learners])
    span = catalogue.ranges(board.suite).get(headline.key)
    above, half_widths = all_pairs(headline.direction * scores, span)
    outscored = {
        control: [row for row in learners if merit(row) < merit(control)]
        for control in scored
        if control.control == "learns-nothing"
    }
    board.trust = Trust(
        pairs=len(half_widths),
        separated=int(above.sum()),
        half_width=float(np.median(half_widths)) if len(half_widths) else math.nan,
        outscored={control: rows for control, rows in outscored.items() if rows},
    )
    if len(learners) > 1 and not above.any():
        return
    merits, places = np.array(list(map(merit, learners))), {key: i for i, key in enumerate(rivals)}
    for row in scored:
        if (i := places.get(row.fact("entry_id"))) is not None:
            row.rank = 1 + int((merits > merits[i]).sum())
            row.rank_best = 1 + int(above[:, i].sum())
            row.rank_worst = len(learners) - int(above[i].sum())


def unbeaten(board: Board, metric: catalogue.Metric) -> list[Row]:
    """The best learner by this score, and its ties: those that no other is clearly above.

    Only those with the same runs as the first learner on the board are judged.
    """
    learners = [row for row in board.rows if not row.control and row.estimate(metric.key)]

    def runs(row: Row) -> object:
        scored = row.scores.drop_nulls(metric.key)
        return row.fact("suite_hash"), scored.select(PAIR).rows()

    first = runs(learners[0]) if learners else None
    judged = [row for row in learners if runs(row) == first]
    rivals = {row.fact("entry_id"): row for row in sorted(judged, key=lambda row: row.published)}
    scores = np.array([row.values(metric.key).to_numpy() for row in rivals.values()])
    if len(rivals) < 2 or scores.shape[1] < 2:
        return []
    above, _ = all_pairs(metric.direction * scores, catalogue.ranges(board.suite).get(metric.key))
    beaten = dict(zip(rivals, above.sum(0), strict=True))
    return [row for row in judged if not beaten[row.fact("entry_id")]]
