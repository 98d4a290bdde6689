"""NAME@VERSION, on a toy suite that is installed in the working folder."""

import shutil
from pathlib import Path

import pytest
from toys import write_suite

import crlbench
from crlbench import UsageError
from crlbench.core import suite_files
from crlbench.jobs.planning import make_entry
from crlbench.results.cards import read_card


@pytest.fixture(autouse=True)
def installed(monkeypatch):
    def files():
        return {path.stem: path for path in Path.cwd().glob("*.toml")}

    monkeypatch.setattr(suite_files, "_installed", files)
    write_suite(seeds=[1])


def raise_the_version(**changes):
    Path("levers.toml").rename("levers@1.toml")
    write_suite(seeds=[1], version=2, **changes)


def test_the_default_version_answers_to_its_number_and_no_other():
    assert crlbench.load_suite("levers@1").path == crlbench.load_suite("levers").path
    raise_the_version()
    names = "levers", "levers@1", "levers@2"
    assert [crlbench.load_suite(name).version for name in names] == [2, 1, 2]
    assert [suite.full_name for suite in crlbench.list_suites()] == ["levers"]
    assert [one.full_name for one in crlbench.list_suites(True)] == ["levers", "levers@1"]
    for wrong in "levers@3", "levers@", "levers@one":
        with pytest.raises(UsageError, match=r"versions of levers are: levers@1, levers@2\."):
            crlbench.load_suite(wrong)
    shutil.copy("levers.toml", "levers@3.toml")
    with pytest.raises(UsageError, match="says version = 2, and its name says 3"):
        crlbench.load_suite("levers@3")


def test_entries_and_her_runs_move_with_their_version(cli):
    ids = crlbench.evaluate("random", "levers", full=True).runs["run_id"]
    Path("leaderboards").mkdir()
    cli("submit", "random", "--suite", "levers", "--authors", "Her")
    raise_the_version()
    Path("leaderboards/levers").rename("leaderboards/levers@1")

    assert "verify --write mends the card" in cli("verify", status=1)
    assert "Entries: 1. Problems: 0." in cli("verify", "--write")
    entry = Path("leaderboards/levers@1/quick/random.parquet")
    assert "--suite levers@1 " in read_card(entry).command
    assert "repeated exactly" in cli("verify", "--rerun", entry)
    assert crlbench.evaluate("random", "levers@1", full=True).runs["run_id"].equals(ids)
    old, new = (crlbench.leaderboard(x, published="leaderboards") for x in ("levers@1", "levers"))
    assert ([row.label for row in old.rows], new.rows) == (["random", "random (yours)"], [])
    assert new.notes[-1] == (
        "Left out: 2 of your runs, made on version 1 of levers. "
        "To see them: crlbench leaderboard --suite levers@1 --budget quick"
    )
    assert new.notes[-2] == (
        "Version 1 has published entries. "
        "To see them: crlbench leaderboard --suite levers@1 --budget quick"
    )
    assert not any("published entries" in note for note in old.notes)


def test_a_version_has_its_own_presets_over_those_of_all_versions():
    from toys import Fixed

    class Hers(Fixed):
        presets = {"levers/*": {"a": 1, "b": 1}, "levers@1/*": {"b": 2}}

        def __init__(self, spec, a=0, b=0):
            super().__init__(spec)

    write_suite(presets="levers@1")
    raise_the_version()
    old, new = (make_entry(Hers, crlbench.load_suite(x), "quick") for x in ("levers@1", "levers"))
    assert (old.settings, new.settings) == ({"a": 1, "b": 2}, {"a": 1, "b": 1})


def test_which_tasks_are_evaluated_is_part_of_the_hash_and_reaches_every_budget():
    def suite(**rules):
        budgets = {"quick": {"steps_per_task": 9, "evaluation": {"episodes": 1, "max_steps": 5}}}
        return crlbench.load_suite(write_suite(evaluation=rules, budgets=budgets))

    assert suite(tasks="all").fingerprint("quick") == suite().fingerprint("quick")
    assert suite(tasks="seen").fingerprint("quick") != suite().fingerprint("quick")
    assert suite(tasks="current").rules("quick").tasks == "current"


@pytest.mark.parametrize(
    ("groups", "said"), [({"x": ["a", "c"]}, "groups: 'c'"), ({"x": ["a"], "y": ["a"]}, "twice")]
)
def test_bad_groups_are_refused(groups, said):
    with pytest.raises(UsageError, match=said):
        crlbench.load_suite(write_suite(groups=groups))
