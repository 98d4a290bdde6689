import json
import shutil
from pathlib import Path

import polars as pl
import pytest
from pytest import approx
from scipy import stats
from toys import Averager, Fixed, give_constants, write_suite

import crlbench
from crlbench import UsageError


@pytest.fixture
def suite():
    return give_constants(write_suite())


@pytest.fixture
def noisy():
    return give_constants(write_suite(noise=1.0))


def records(suite, **options):
    found = json.loads(crlbench.leaderboard(suite, **options).render("json"))
    return {entry["agent"]: entry for entry in found}


def test_scores_worked_by_hand_through_the_whole_pipeline(suite):
    crlbench.evaluate(Fixed, suite, full=True, settings={"lever": 2})
    entry = records(suite)["Fixed (lever=2)"]
    # Lever 2 scores 8 on a and 0 on b. Transfer is 1 on a and −2 on b, in aba and in ba.
    assert entry["average_performance"] == approx((1 - 0.5) / 2)
    assert entry["forward_transfer"] == approx((0 - 0.5) / 2)
    assert entry["forward_transfer_se"] == approx(stats.sem([0, -0.5] * 3))
    assert (entry["forgetting"], entry["score:a"], entry["runs"], entry["rank"]) == (0, 8, 6, 1)


def test_adding_an_entry_changes_no_other_entrys_numbers(noisy):
    crlbench.evaluate(Averager, noisy, full=True)
    alone = records(noisy)["Averager"]
    crlbench.evaluate([Fixed, "random"], noisy, full=True)
    crlbench.evaluate(Averager, noisy, settings={"rate": 0.1})
    assert records(noisy)["Averager"] | {"rank": 1} == alone


def test_only_complete_official_entries_are_ranked(suite):
    crlbench.evaluate(Fixed, suite, full=True, name="worse")
    crlbench.evaluate(Fixed, suite, full=True, name="better", settings={"lever": 1})
    crlbench.evaluate(Fixed, suite, name="partial", settings={"lever": 1})
    crlbench.evaluate(Fixed, suite, name="longer", full=True, steps_per_task=80)
    found = records(suite)
    assert [(name, entry["rank"], entry["status"]) for name, entry in found.items()] == [
        ("better", 1, "complete"),
        ("worse", 2, "complete"),
        ("partial", None, "incomplete"),
        ("longer (80 steps a task)", None, "unofficial"),
    ]
    assert found["partial"]["average_performance_low"] is None
    assert found["longer (80 steps a task)"]["average_performance"] is None


def test_extra_seeds_cannot_move_a_complete_entry(noisy):
    crlbench.evaluate(Averager, noisy, full=True)
    before = records(noisy)
    crlbench.evaluate(Averager, noisy, seeds=[7, 8])
    assert records(noisy) == before


def test_runs_on_an_edited_suite_are_left_out_and_counted(suite):
    crlbench.evaluate(Fixed, suite)
    board = crlbench.leaderboard(write_suite(noise=1.0))
    assert not board.rows and "Left out: 1 of your runs" in board.render()


def test_folders_merge_without_doubling_runs(suite):
    crlbench.evaluate(Fixed, suite, sequences=[0], seeds=[1, 2, 3], out="here")
    crlbench.evaluate(Fixed, suite, sequences=[1], seeds=[1, 2, 3], out="there")
    shutil.copytree("here", "there/copy")
    assert records(suite, results=["here", "there"])["Fixed"]["runs"] == 6


def test_filtering_by_needs_or_by_name(suite, cli):
    crlbench.evaluate([Fixed, Averager], suite)
    assert list(records(suite, agents="Averager")) == ["Averager"]
    assert list(records(suite, needs="nothing")) == ["Fixed"]
    assert "Did you mean 'task-id'" in cli(
        "leaderboard", "--suite", suite, "--needs", "taskid", status=2
    )


def test_a_missing_evaluation_is_an_error_and_never_a_zero(suite):
    crlbench.evaluate(Fixed, suite)
    (path,) = Path("results").rglob("*.parquet")
    table = pl.read_parquet(path).with_columns(pl.col("evaluations").list.head(26)).to_arrow()
    crlbench.store.write(crlbench.store.as_table(table.to_pylist()), path)
    with pytest.raises(UsageError, match="lacks or repeats its evaluation of 'b' at position 2"):
        crlbench.leaderboard(suite)


def test_compare_gives_paired_differences(noisy):
    crlbench.evaluate(Fixed, noisy, full=True, name="one", settings={"lever": 1})
    crlbench.evaluate(Averager, noisy, sequences=[0, 1], seeds=[1, 2])
    board = crlbench.leaderboard(noisy)
    found = crlbench.compare(board, "Averager", "one")
    a, b = (board.find(name).scores.filter(pl.col("seed") < 3) for name in ("Averager", "one"))
    assert found.pairs == 4
    with pytest.raises(crlbench.UsageError, match="format"):
        found.render("latex")
    for one in found.differences:
        differences = (a[one.metric.key] - b[one.metric.key]).to_numpy()
        assert one.difference.value == approx(differences.mean())
        assert one.difference.error == approx(stats.sem(differences))
    forgetting = found.differences[2]
    assert (forgetting.metric.key, forgetting.better, forgetting.improvement) == (
        "forgetting",
        "b",
        0,
    )


def test_compare_says_plainly_what_the_runs_can_tell(noisy, cli):
    for name, lever in ("zero", 0), ("twin", 0), ("one", 1):
        crlbench.evaluate(Fixed, noisy, full=True, name=name, settings={"lever": lever})
    crlbench.evaluate(Fixed, noisy, name="single", settings={"lever": 1})
    crlbench.evaluate(Fixed, noisy, name="apart", seeds=[9])
    crlbench.evaluate(Fixed, noisy, name="long", steps_per_task=50)

    def compare(a, b, **status):
        return cli("compare", a, b, "--suite", noisy, **status)

    assert "one is better than zero in average performance." in compare("zero", "one")
    assert "6 pairs of runs cannot tell them apart" in compare("zero", "twin")
    assert "One pair of runs cannot tell them apart" in compare("zero", "single")
    assert "share no sequence and seed" in compare("zero", "apart", status=2)
    assert "different task lengths" in compare("zero", "long", status=2)
    assert "Did you mean 'zero'" in compare("zer", "one", status=2)
