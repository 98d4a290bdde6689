"""The committed leaderboards. `crlbench verify` checks their contents, here and in CI."""

import json
import shlex
from pathlib import Path

import pytest

import crlbench
from crlbench.cli.parser import build_parser
from crlbench.commands.verify import verify
from crlbench.core.settings import Unparsed
from crlbench.jobs.planning import make_entry
from crlbench.results import store
from crlbench.results.cards import read_card

MINATAR = "reset finetune multihead largebuffer packnet pt-dqn fame"
ROOT = Path(__file__).parent.parent
CHECKOUTS = [ROOT, ROOT / "audit"]
ENTRIES = sorted(path for one in CHECKOUTS for path in (one / "leaderboards").rglob("*.parquet"))


def test_every_entry_verifies_and_every_table_is_what_the_parquet_gives():
    counts, problems = zip(*map(verify, CHECKOUTS), strict=True)
    assert (sum(counts), problems) == (len(ENTRIES), ([], []))


@pytest.mark.parametrize("path", ENTRIES, ids=lambda path: "/".join(path.parts[-3:]))
def test_a_reference_entrys_command_makes_that_entry_today(path):
    """So a change of a preset or of an agent's version fails here until its entries are rerun."""
    card = read_card(path)
    asked = build_parser().parse_args(shlex.split(card.command)[1:])
    if asked.agent[0] not in crlbench.list_agents():
        pytest.skip("its code is not here")
    settings = {key: Unparsed(value) for key, value in asked.settings}
    suite = crlbench.load_suite(asked.suite)
    assert make_entry(asked.agent[0], suite, asked.budget, settings, asked.name).id == card.entry_id
    assert path.stat().st_size < 300_000


@pytest.mark.parametrize("suite", ["minatar", "minatar@1"])
def test_every_minatar_agent_is_ranked(suite):
    board = crlbench.leaderboard(suite)
    assert {row.label for row in board.rows if row.rank} >= set(MINATAR.split())


def test_results_of_format_1_open_whole():
    results = crlbench.load_results(ROOT / "tests/formats/1.parquet")
    assert [len(getattr(results, name)) for name in ("runs", *store.TABLES)] == [1, 15, 27, 6, 60]
    assert json.loads(results.runs["settings"][0]) == {"epsilon": 0.3, "rate": 0.5}
    assert results.evaluations["score"].sum() == 168.0
