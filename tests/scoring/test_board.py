import json
import shutil
from pathlib import Path

import polars as pl
import pytest
import tomli_w
from pytest import approx
from scipy import stats
from toys import Averager, Fixed, give_constants, write_suite

import crlbench
from crlbench import UsageError
from crlbench.core.randomness import derive
from crlbench.reports.plots import select
from crlbench.results import store
from crlbench.scoring.constants import load_constants, save_constants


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
    assert (
        records(noisy)["Averager"] | dict.fromkeys(["rank", "rank_best", "rank_worst"], 1) == alone
    )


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


def test_compare_plot_and_the_table_after_evaluate_use_the_runs_off_the_grid(noisy, cli):
    agents = ["--agent", "toys:Fixed", "--agent", "toys:Averager", "--suite", noisy]
    shown = cli("evaluate", *agents, "--sequences", "0,1", "--seeds", "1-5").split("Ranking")[1]
    board = crlbench.leaderboard(noisy)
    found = crlbench.compare(board, "Averager", "Fixed")
    assert found.pairs == 10 and [len(row.scores) for row in board.rows] == [6, 6]
    assert "Mean of 10 runs" in crlbench.plot(board, "performance", "performance.png")
    assert shown.count("6 +4") == 2 and f"{found.differences[0].a:.2f} " in shown


class Lucky(Fixed):
    """Pulls the best lever, unless its seed is among the unlucky."""

    def __init__(self, spec, unlucky=()):
        super().__init__(spec, 0 if spec.seed in unlucky else 2)


def test_the_order_stays_on_the_grid_whatever_runs_are_shown():
    suite = give_constants(write_suite(sequences=[["a"]], seeds=[1]))
    crlbench.evaluate(Fixed, suite, seeds=[1, 2, 3], settings={"lever": 1}, name="steady")
    unlucky = {"unlucky": [derive(0, 1, "agent")]}
    crlbench.evaluate(Lucky, suite, seeds=[1, 2, 3], settings=unlucky, name="lucky")
    found = records(suite, pairs=[(0, 1), (0, 2), (0, 3)])
    assert found["lucky"]["average_performance"] > found["steady"]["average_performance"]
    assert list(found) == ["steady", "lucky"]


def rewrite(path, change):
    (run,) = store.read(path).to_pylist()
    change(run)
    store.write(store.as_table([run]), path)


@pytest.mark.parametrize(
    ("table", "column"), [("curves", "score"), ("evaluations", "score"), ("distances", "value")]
)
def test_two_copies_of_a_run_may_differ_in_cost_but_not_in_measurements(suite, table, column):
    crlbench.evaluate(Averager, suite, seeds=[1, 2], out="here")
    shutil.copytree("here", "there")
    (copy,) = Path("there").rglob("*seed-2.parquet")
    rewrite(copy, lambda run: run.update(seconds=99.0, memory=1))
    assert len(crlbench.load_results("here", "there").runs) == 2
    rewrite(copy, lambda run: run[table][-1].update({column: 123.0}))
    with pytest.raises(UsageError, match=r"here.* and there.* different measurements .* seed 2"):
        crlbench.leaderboard(suite, results=["here", "there"])


def test_her_runs_of_a_published_entry_add_to_it_only_if_they_agree(noisy):
    crlbench.evaluate(Fixed, noisy, seeds=[1])
    (run,) = Path("results").rglob("*.parquet")
    Path("boards/levers/quick").mkdir(parents=True)
    card = {"name": "Fixed", "needs": "nothing"}
    card |= dict.fromkeys(["authors", "tuning", "command", "entry_id"], "x")
    shutil.copy(run, "boards/levers/quick/fixed.parquet")
    Path("boards/levers/quick/fixed.toml").write_text(tomli_w.dumps(card))
    crlbench.evaluate([Fixed, Averager], noisy, seeds=[1, 7, 8])
    board = crlbench.leaderboard(noisy, published="boards")
    assert crlbench.compare(board, "Fixed", "Averager").pairs == 3
    drawn = select(board, [board.find("Fixed"), board.find("Averager")]).entries
    assert [one.curves["run_id"].n_unique() for one in drawn.values()] == [3, 3]
    assert "differ" not in board.render()

    rewrite(run, lambda run: run["curves"][0].update(score=123.0))
    board = crlbench.leaderboard(noisy, published="boards")
    assert crlbench.compare(board, "Fixed", "Averager").pairs == 1
    assert "Your runs of Fixed differ from the published ones" in board.render()


def test_a_table_that_mixes_package_versions_says_so(suite):
    crlbench.evaluate([Fixed, Averager], suite)
    assert "versions" not in crlbench.leaderboard(suite).render()
    for minor, path in enumerate(Path("results").rglob("*.parquet")):
        versions = json.dumps({"torch": f"2.{minor}", "numpy": "2.4", "crlbench": f"0.{minor}"})
        rewrite(path, lambda run, versions=versions: run.update(versions=versions))
    board = crlbench.leaderboard(suite)
    for shown in board, crlbench.compare(board, "Fixed", "Averager"):
        assert "These runs mix versions of torch (2.0 and 2.1)." in shown.render()


def test_a_sequence_of_only_undefined_tasks_is_left_out_for_everyone():
    suite = crlbench.load_suite(give_constants(write_suite(sequences=[["a", "b"], ["b"]])))
    constants = load_constants(suite, "quick")
    constants.tasks["b"].undefined.append("performance")
    save_constants(suite, "quick", constants)
    for lever in 1, 2:
        crlbench.evaluate(Fixed, suite, full=True, name=f"l{lever}", settings={"lever": lever})
    found = [(one["agent"], one["average_performance"]) for one in records(suite).values()]
    assert found == [("l2", 1), ("l1", 0)]
    board = crlbench.leaderboard(suite)
    assert "The runs of sequence 1 are left out of average performance" in board.render()
    assert crlbench.compare(board, "l1", "l2").differences[0].difference.runs == 3
    tuned = crlbench.tune(Fixed, suite, grid={"lever": [1, 2]}, sequences=[0, 1], repeats=1)
    assert tuned.best == {"lever": 2}


def test_two_pairs_of_coin_flips_name_no_winner():
    suite = give_constants(write_suite(sequences=[["a"]]))
    for name, lever in ("heads", 2), ("tails", 0):
        crlbench.evaluate(Fixed, suite, seeds=[3, 4], name=name, settings={"lever": lever})
    found = crlbench.compare(crlbench.leaderboard(suite), "heads", "tails")
    assert "2 pairs of runs cannot tell them apart" in found.verdict
    assert found.differences[0].difference.low < 0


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
    store.write(store.as_table(table.to_pylist()), path)
    with pytest.raises(UsageError, match="lacks or repeats its evaluation of 'b' at position 2"):
        crlbench.leaderboard(suite)


def test_compare_gives_paired_differences(noisy):
    crlbench.evaluate(Fixed, noisy, full=True, name="one", settings={"lever": 1})
    crlbench.evaluate(
        Fixed, noisy, sequences=[0, 1], seeds=[4, 5], name="one", settings={"lever": 1}
    )
    crlbench.evaluate(Averager, noisy, sequences=[0, 1], seeds=[1, 2, 4, 5])
    board = crlbench.leaderboard(noisy)
    found = crlbench.compare(board, "Averager", "one")
    a, b = (board.find(name).every.filter(pl.col("seed") != 3) for name in ("Averager", "one"))
    assert found.pairs == 8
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
