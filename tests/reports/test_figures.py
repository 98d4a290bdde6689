"""What the figures draw, read back from their matplotlib objects."""

import numpy as np
import pytest
from toys import give_constants, write_suite

import crlbench
from crlbench.commands.leaderboard import published_folder
from crlbench.reports.figures.cost import pareto_front
from crlbench.reports.looks import COLOURS, GREYS, own_looks, published_look


@pytest.fixture(scope="module")
def board():
    return crlbench.leaderboard("hidden-grid-centre", results=[])


def colours(figure):
    return {x.get_label(): x.get_color() for axes in figure.axes for x in axes.lines}


def test_an_entry_keeps_its_colour_whatever_is_drawn_with_it(board):
    few = colours(crlbench.figure(board, agents=["etd", "ptd"]))
    elsewhere = crlbench.figure(crlbench.leaderboard("random-walk", results=[]))
    for other in crlbench.figure(board, agents=["ptd", "td-lambda", "etd"]), elsewhere:
        assert all(colours(other)[name] == few[name] for name in ("etd", "ptd"))
    assert few["etd"] != few["ptd"]


def test_no_two_learners_of_a_published_board_share_a_colour_while_there_are_enough():
    for folder in {path.parent for path in published_folder().glob("*/*/*.parquet")}:
        looks = [published_look(path.stem) for path in folder.glob("*.parquet")]
        learners = [look.colour for look in looks if look.colour not in GREYS]
        assert len(set(looks)) == len(looks)
        assert len(set(learners)) == len(learners) or len(learners) > len(COLOURS)


def test_her_entries_all_differ_and_a_new_one_changes_none():
    names = [f"Mine {i}" for i in range(24)]
    looks = own_looks(names)
    assert len(set(looks.values())) == 24 and len({looks[x].colour for x in names[:8]}) == 8
    assert own_looks(names[:5]).items() <= looks.items()


def test_many_entries_get_panels_unless_one_is_highlighted(board):
    titles = [axes.get_title("left") for axes in crlbench.figure(board, width=6.5).axes]
    assert titles == [row.label for row in board.rows] and len(titles) == 8
    (axes,) = crlbench.figure(board, highlight="etd").axes
    assert max(axes.lines, key=lambda line: line.get_linewidth()).get_label() == "etd"


def test_smoothing_stays_inside_a_task():
    suite = write_suite(steps=20, noise=1.0, sequences=[["a", "b"]], seeds=[1])
    crlbench.evaluate("toys:Fixed", suite)
    board = crlbench.leaderboard(suite)
    rough, smooth = (crlbench.figure(board, smooth=n) for n in (1, 3))
    y = rough.axes[0].lines[0].get_ydata()
    windows = [(0, 2), (0, 3), (1, 4), (2, 5), (3, 5), (5, 7), (5, 8), (6, 9), (7, 10), (8, 10)]
    assert smooth.axes[0].lines[0].get_ydata() == pytest.approx([y[a:b].mean() for a, b in windows])
    assert "moving average of up to 3" in smooth.caption and "moving" not in rough.caption


@pytest.mark.parametrize(
    ("tasks", "cells", "said"),
    [("all", 24, "A dot marks"), ("seen", 23, "Blank cells"), ("current", 12, "end of its visit")],
)
def test_a_long_matrix_has_a_colour_bar_and_a_true_caption(tasks, cells, said):
    rules = {"episodes": 1, "max_steps": 10, "tasks": tasks}
    suite = give_constants(write_suite(steps=8, sequences=[["a", "b"] * 6], evaluation=rules))
    crlbench.evaluate("toys:Fixed", suite, settings={"lever": 1})
    figure = crlbench.figure(crlbench.leaderboard(suite), "matrix")
    heat, bar = figure.axes
    shades = heat.images[0].get_array().compressed()
    # Lever 1 scores 4 in task a and 8 in task b, which are 0 and 0.5 once normalised.
    assert len(shades) == cells and set(shades) == {0, 0.5} and bar.get_xlim() == (0, 0.5)
    assert said in figure.caption and "old" not in figure.caption
    assert figure.image("png")


def test_the_pareto_front():
    points = {"cheap": (1, 1), "worse": (2, 1), "good": (3, 5), "twin": (3, 5), "dear": (9, 4)}
    assert pareto_front(points) == ["cheap", "good", "twin"]


def test_a_cost_plot_has_each_entry_where_the_table_puts_it(board):
    figure = crlbench.figure(board, "cpu")
    points = {line.get_label(): line.get_xydata() for line in figure.axes[0].lines}
    for row in board.rows:
        assert np.allclose(points[row.label], [row.mean("cpu_seconds"), row.mean("lifetime_error")])
    # The score is an error, so the front goes down, and ends at the best entry.
    assert (np.diff(points["Pareto front"][:, 1]) < 0).all()
    assert np.allclose(points["Pareto front"][-1], points[board.rows[0].label])
