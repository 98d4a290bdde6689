"""Ranks as ranges, controls and memory, on a board whose every score is chosen here."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from pytest import approx
from scipy import stats
from toys import Fixed, give_constants, write_suite

import crlbench
from crlbench import UsageError
from crlbench.core import suite_files
from crlbench.reports import page
from crlbench.results import store

SEEDS = range(1, 9)
NOISE = np.random.default_rng(0).normal(scale=0.05, size=(6, len(SEEDS)))
NOISE -= NOISE.mean(1, keepdims=True)
# Each entry's mean average performance, and the bytes of its state.
ENTRIES = {
    "top": (0.9, 30_000_000),
    "mid <b>": (0.51, 2_000_000),
    "mid too": (0.5, 1_000_000),
    "low": (0.1, None),
    "random": (0.3, 100),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("ranks"))
        suite = give_constants(write_suite(sequences=[["a"]], seeds=SEEDS))
        made = crlbench.evaluate(Fixed, suite, out="template")
        (run,) = store.read(Path(made.runs["file"][0])).to_pylist()
        for (name, (mean, size)), noise in zip(ENTRIES.items(), NOISE, strict=False):
            facts = dict.fromkeys(["agent", "agent_source", "entry_id"], name)
            runs = [
                run
                | facts
                | {"run_id": f"{name}{seed}", "seed": seed, "state_bytes": size}
                | {"evaluations": [x | {"score": 4 + 4 * (mean + e)} for x in run["evaluations"]]}
                for seed, e in zip(SEEDS, noise, strict=True)
            ]
            store.write(store.as_table(runs), Path("results", f"{mean}-{size}.parquet"))
        return Path.cwd()


def board(folder, **options):
    return crlbench.leaderboard(folder / "levers.toml", results=folder / "results", **options)


def ranges(found):
    entries = json.loads(found.render("json"))
    return {one["agent"]: (one["rank_best"], one["rank_worst"]) for one in entries}


def test_entries_that_cannot_be_told_apart_share_a_range_and_a_control_has_none(folder):
    found = board(folder)
    assert ranges(found) == {
        "top": (1, 1),
        "mid <b>": (2, 3),
        "mid too": (2, 3),
        "random": (None, None),
        "low": (4, 4),
    }
    assert [row.rank for row in found.rows] == [1, 2, 3, None, 4]
    tests = (stats.ttest_rel(NOISE[i], NOISE[j]) for i in range(4) for j in range(i))
    widths = [np.ptp(test.confidence_interval()) / 2 for test in tests]
    assert found.trust.half_width == approx(np.median(widths))
    for format in "table", "markdown", "latex":
        text = " ".join(found.render(format).replace("\\%", "%").split())
        assert "tell apart 5 of 6 pairs of learners (83%)" in text
        assert "random learns nothing, and still outscores low." in text
        assert re.search("2(–|--)3", text) and "control" in text


def test_a_board_that_separates_nothing_shows_no_ranks(folder):
    found = board(folder, agents=["mid <b>", "mid too"])
    assert set(ranges(found).values()) == {(None, None)}
    assert "so no ranks are shown" in found.render() and "#" not in found.render()


def test_state_is_shown_and_filtered_by(folder):
    assert re.search(r"CPU s +State\n.*\ntop .* 30 MB\n", board(folder).render())
    small = board(folder, max_state="2MB")
    assert set(ranges(small)) == {"mid <b>", "mid too", "random"}
    assert "Left out, since no size of state is recorded: low." in small.notes
    assert set(ranges(board(folder, max_state=1_999_999))) == {"mid too", "random"}
    for wrong in "lots", "-1MB", "1 parsec":
        with pytest.raises(UsageError, match="a size such as 20MB"):
            board(folder, max_state=wrong)


def bold_rows(latex):
    return [line.split(" & ")[0] for line in latex.splitlines() if r"\mathbf" in line]


def test_latex_is_one_table_with_the_best_and_its_ties_in_bold(folder, cli):
    whole = board(folder).render("latex")
    assert whole.count(r"\begin{table}") == whole.count(r"\label{tab:levers-quick}") == 1
    words = ["leaderboard", "--suite", folder / "levers.toml", "--results", folder / "results"]
    words += ["--format", "latex", "--column", "average_performance=P_1", "--column", "state_bytes"]
    assert bold_rows(cli(*words)) == ["top"]
    words += [word for name in ENTRIES if name != "top" for word in ("--agent", name)]
    chosen = cli(*words, "--rename", "mid <b>", "Ours (k=1)", "--label", "tab:ours")
    assert sorted(bold_rows(chosen)) == ["Ours (k=1)", "mid too"]
    assert r"Agent & P\_1 $\uparrow$ & State \\" in chosen and r"\label{tab:ours}" in chosen
    assert "random (control) & " in chosen
    for more, said in (
        (["--column", "forgeting"], "Did you mean 'forgetting'"),
        (["--label", "a}b"], "A label holds"),
        (["--rename", "low", "random"], "Two entries would be named"),
    ):
        assert said in cli(*words, *more, status=2)


def test_the_site_has_a_page_for_each_board_and_keeps_a_page_that_is_not_its_own(
    folder, cli, monkeypatch
):
    monkeypatch.setattr(suite_files, "_installed", lambda: {"levers": folder / "levers.toml"})
    monkeypatch.setattr(page, "FIGURES", ())
    for _ in range(2):
        cli("site", "--out", "site", "--results", folder / "results")
    front = Path("site/index.html").read_text()
    assert re.search(r">mid &lt;b&gt;</td><td[^>]*>2–3<", front) and "5 of 6" in front
    links = {
        (path.parent / link).resolve()
        for path in Path("site").rglob("*.html")
        for link in re.findall(r'<a href="([^"]*)"', path.read_text())
    }
    assert links == {path.resolve() for path in Path("site").rglob("*.*")} and len(links) == 5
    Path("index.html").write_text("Her home page")
    assert "is not crlbench's page" in cli("site", "--out", ".", status=2)
