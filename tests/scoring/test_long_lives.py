"""Suites that evaluate only the current task, or only those seen so far."""

from pathlib import Path

import pytest
from polars import col
from pytest import approx
from toys import Fixed, give_constants, write_suite

import crlbench
from crlbench import UsageError
from crlbench.results import store


def rules(tasks):
    return {"episodes": 3, "max_steps": 10, "tasks": tasks}


class Tiring(Fixed):
    """Pulls lever 2 in its first tasks, and lever 1 from then on."""

    needs = "boundaries"

    def __init__(self, spec, fresh=3):
        self.lever, self.left = 2, fresh

    def begin_task(self, task):
        self.lever, self.left = 2 if self.left > 0 else 1, self.left - 1


def test_a_life_worked_by_hand(cli):
    path = write_suite(sequences=[list("abaaab")], seeds=[1], evaluation=rules("current"))
    raw = crlbench.tune(Tiring, path, grid={"fresh": [3]}, repeats=1).trials[0].score.value
    give_constants(path)
    crlbench.evaluate(Tiring, path)
    board = crlbench.leaderboard(path, further=True)
    # Own scores are 8, 0, 8, 4, 4, 8, which normalise to 1, −0.5, 1, 0, 0, 0.5.
    expected = {"life_performance": 2 / 6, "early_tasks": 0.25, "late_tasks": 0.25}
    expected |= {"late_minus_early": 0, "raw_life": 32 / 6, "raw_early": 4, "raw_late": 6}
    expected |= {"forward_transfer": (1 - 2 + 1 - 1 - 1 + 0) / 6, "forgetting": None}
    assert {key: board.rows[0].mean(key) for key in expected} == approx(expected)
    assert raw == approx(32 / 6)
    assert crlbench.tune(Tiring, path, grid={"fresh": [2, 1]}, repeats=1).best == {"fresh": 1}
    crlbench.evaluate(Tiring, path, settings={"fresh": 1}, name="sooner")
    assert crlbench.leaderboard(path).find("sooner").mean("late_minus_early") == approx(-0.5)
    assert "orgetting" not in board.render()


def test_forty_tasks_share_their_groups_constants_and_print_as_a_summary(cli):
    names = [f"copy-{i}" for i in range(40)]
    kwargs = [{"pays": [0, 1, 2]}, {"pays": [30, 20, 0]}]
    path = write_suite(
        steps=20,
        sequences=[names],
        tasks={x: {"env": "toys:Levers-v0", "kwargs": kwargs[i % 2]} for i, x in enumerate(names)},
        groups={"small": names[::2], "large": names[1::2]},
        evaluation=rules("current"),
    )
    constants = crlbench.calibrate(path)
    runs = crlbench.load_results("results/.calibration")
    assert sorted(runs.runs.select("agent", "seed").rows()) == [("random", 1001), ("reset", 1001)]
    small = constants.tasks["copy-0"]
    assert small == constants.tasks["copy-38"] != constants.tasks["copy-1"]
    means = [
        runs.where(col("agent") == agent).evaluations.filter(col("task").is_in(names[::2]))["score"]
        for agent in ("random", "reset")
    ]
    assert [small.floor, small.reference] == approx([one.mean() for one in means])
    assert (small.visits, small.spread, constants.specialist) == (20, None, "reset")
    shown = cli("evaluate", "--agent", "toys:Fixed", "--suite", path)
    assert len(shown.splitlines()) < 40 and "small" in shown and "copy-7" not in shown


def test_evaluating_only_the_tasks_seen_changes_no_score_but_jumpstart(cli):
    found = {}
    for tasks in "all", "seen":
        path = give_constants(write_suite(tasks, evaluation=rules(tasks), seeds=[1]))
        results = crlbench.evaluate(Tiring, path, full=True, settings={"fresh": 1})
        (found[tasks],) = crlbench.leaderboard(path).rows
    for key in "average_performance", "forgetting", "forward_transfer", "retention":
        assert found["seen"].mean(key) == found["all"].mean(key) is not None
    assert (found["seen"].mean("jumpstart"), found["all"].mean("jumpstart") is None) == (
        None,
        False,
    )
    assert "–" in cli("evaluate", "--agent", "toys:Fixed", "--suite", path).split("Ranking")[0]

    (run,) = store.read(file := Path(results.runs["file"][0])).to_pylist()
    store.write(store.as_table([run | {"evaluations": run["evaluations"][:-3]}]), file)
    with pytest.raises(UsageError, match="lacks or repeats its evaluation"):
        crlbench.leaderboard(path)


def test_a_budget_cannot_change_what_the_suite_ranks_by():
    budgets = {"quick": {"steps_per_task": 9, "evaluation": rules("current")}}
    with pytest.raises(UsageError, match=r"belongs in \[evaluation\]"):
        crlbench.load_suite(write_suite(budgets=budgets))
