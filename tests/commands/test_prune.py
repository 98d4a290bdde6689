"""After an edit, a name means the entry of the present code, and `prune` removes the others."""

from pathlib import Path

import pytest
from toys import give_constants, write_suite

import crlbench
from crlbench.agents.uniform import Random

CODE = """
import os
from toys import Fixed

class Mine(Fixed):
    def __init__(self, spec, shift=0):
        self.lever = {} + shift + int(os.environ.get("MORE", 0))
"""


def evaluate(lever, **options):
    Path("mine.py").write_text(CODE.format(lever))
    return crlbench.evaluate("mine.py:Mine", "levers.toml", **options).runs["entry_id"][0]


@pytest.fixture(autouse=True)
def suite(in_an_empty_folder):
    return give_constants(write_suite(steps=8))


def test_a_name_means_the_present_code_even_after_an_undo(suite, capsys):
    first, second = evaluate(0), evaluate(1)
    for lever, present, other in (1, second, first), (0, first, second):
        Path("mine.py").write_text(CODE.format(lever) + "# A comment changes nothing.")
        board = crlbench.leaderboard(suite)
        for name in "Mine", "mine.py:Mine":
            capsys.readouterr()
            assert board.find(name).fact("entry_id") == present
            assert f"{present[:6]}, which your present code made" in capsys.readouterr().err
        assert board.find(f"Mine ({other[:6]})").fact("entry_id") == other
        assert [x.get_text() for x in crlbench.figure(board).legends[0].texts] == ["Mine"]
    Path("mine.py").write_text(CODE.format(2))
    with pytest.raises(crlbench.UsageError, match="several entries"):
        crlbench.leaderboard(suite).find("Mine")


def test_prune_removes_only_superseded_entries_and_only_when_told(cli, monkeypatch):
    old, ablation = evaluate(0, seeds=[1, 2], keep=True), evaluate(0, settings={"shift": 1})
    assert "No entry is superseded" in cli("prune")
    new = evaluate(1)
    monkeypatch.setenv("MORE", "1")
    by_variable = evaluate(1)

    def stored():
        return set(crlbench.load_results("results").runs["entry_id"])

    listed = cli("prune")
    assert old[:6] in listed and "--delete" in listed and len(stored()) == 4
    Path("mine.py").rename("moved.py")
    assert not crlbench.prune(delete=True).entries
    Path("moved.py").rename("mine.py")
    (gone,) = crlbench.prune(delete=True).entries
    assert (gone.entry_id, gone.runs) == (old, 2) and not gone.folder.exists()
    assert stored() == {ablation, new, by_variable}
    assert [run.state for run in crlbench.status().runs] == ["done"] * 3


def test_a_reference_agents_earlier_version_is_superseded(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Random, "version", 0)
        old = crlbench.evaluate("random", "chain", budget="smoke").runs["entry_id"][0]
    crlbench.evaluate("random", "chain", budget="smoke")
    assert [one.entry_id for one in crlbench.prune().entries] == [old]
