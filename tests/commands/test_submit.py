import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import crlbench
from crlbench.results import store

AGENT = """
from pathlib import Path
from toys import Fixed

Path("imported").touch()

class Hers(Fixed):
    pass
"""
BOARD = ["--suite", "minatar", "--budget", "smoke"]
EVALUATE = ["evaluate", "--agent", "hers.py:Hers", *BOARD, "--full"]
SUBMIT = ["submit", "Hers", *BOARD, "--authors", "A. <b>Researcher</b>"]
FOLDER = Path("leaderboards/minatar/smoke")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), prepend=os.pathsep)
        Path("hers.py").write_text(AGENT)
        subprocess.run([sys.executable, "-m", "crlbench", *EVALUATE], check=True)
        Path("imported").unlink()
        Path("leaderboards").mkdir()
    return folder


@pytest.fixture(autouse=True)
def checkout(finished, in_an_empty_folder):
    shutil.copytree(finished, ".", dirs_exist_ok=True)


def test_a_submitted_entry_verifies_without_running_its_code(cli):
    assert str(FOLDER / "hers.parquet") in cli(*SUBMIT, "--link", "https://example.org")
    assert "Entries: 1. Problems: 0." in cli("verify")
    assert not Path("imported").exists()
    board = crlbench.leaderboard("minatar", budget="smoke", published="leaderboards")
    published, local = json.loads(board.render("json"))
    assert (published["agent"], local["agent"]) == ("Hers", "Hers (yours)")
    assert published["score:breakout"] == local["score:breakout"]
    assert published["command"] == (
        "crlbench evaluate --agent hers.py:Hers --suite minatar --budget smoke --full"
    )


def test_missing_runs_are_named(cli):
    for sequence in (2, 9):
        next(Path("results").rglob(f"sequence-{sequence}-*")).unlink()
    assert "lacks 2 runs: seed 1, sequences 2, 9." in cli(*SUBMIT, status=2)
    assert not FOLDER.exists()


def test_an_incomplete_entry_is_unranked_and_grows_without_losing_runs(cli):
    def published():
        assert "Entries: 1. Problems: 0." in cli("verify")
        board = crlbench.leaderboard(
            "minatar", budget="smoke", published="leaderboards", results=[]
        )
        return board.rows[0]

    Path("later").mkdir()
    for path in list(Path("results").rglob("sequence-[!27]-*")):
        path.rename(Path("later", path.name))
    crlbench.evaluate("hers.py:Hers", "minatar", budget="smoke", seeds=[5])  # off the grid
    assert "--incomplete" in cli(*SUBMIT, status=2)
    cli(*SUBMIT, "--incomplete")
    row = published()
    assert (row.status, row.rank) == ("incomplete", None)
    assert row.scores["sequence", "seed"].rows() == [(2, 1), (7, 1)]
    assert row.card.command.endswith("--budget smoke --sequences 2,7 --seeds 1")
    assert "| 2/10 |" in (FOLDER / "README.md").read_text()

    cli(*SUBMIT, "--results", "later")
    row = published()
    assert (row.status, len(row.scores), row.card.incomplete) == ("complete", 10, False)
    assert row.card.command.endswith("--full")
    cli(*SUBMIT, "--incomplete")
    assert published().status == "complete"

    with (FOLDER / "hers.toml").open("a") as card:
        card.write("incomplete = true")
    assert "is not incomplete" in cli("verify", status=1)


def test_submitting_again_changes_no_published_run_and_no_declaration(cli):
    cli(*SUBMIT, "--tuning", "200 trials.", "--link", "https://example.org", "--description", "Is.")
    files = [FOLDER / name for name in ("hers.parquet", "hers.toml")]
    before = [file.read_bytes() for file in files]
    local = next(Path("results").rglob("sequence-4-*"))
    (run,) = store.read(local).to_pylist()
    run |= {"seconds": 1e3, "agent_source": "./hers.py:Hers"}
    store.write(store.as_table([run]), local)
    cli(*SUBMIT)
    run["evaluations"][0]["score"] = 1000.0
    store.write(store.as_table([run]), local)
    assert "--replace" in cli(*SUBMIT, status=2)
    assert [file.read_bytes() for file in files] == before
    cli(*SUBMIT, "--replace")
    assert crlbench.load_results(FOLDER).evaluations["score"].max() == 1000
    cli("verify")


def test_runs_off_the_official_grid_are_never_published(cli):
    crlbench.evaluate("hers.py:Hers", "minatar", budget="smoke", seeds=[5], out="other")
    said = cli(*SUBMIT, "--incomplete", "--results", "other", status=2)
    assert "lacks 10 runs" in said and "--incomplete" not in said


def test_a_published_name_is_not_taken_by_accident(cli):
    cli(*SUBMIT)
    assert "already published" in cli(*SUBMIT, "--name", "Again", status=2)
    card = FOLDER / "hers.toml"
    card.write_text(card.read_text().replace('entry_id = "', 'entry_id = "x'))
    assert "--replace" in cli(*SUBMIT, status=2)
    cli(*SUBMIT, "--replace")
    cli("verify")


def test_a_name_cannot_leave_the_folder_and_a_link_cannot_be_a_script(cli):
    assert "link" in cli(*SUBMIT, "--link", "javascript:alert(1)", status=2)
    cli(*SUBMIT, "--name", "../../x")
    assert (FOLDER / "x.parquet").exists()


def every(**changes):
    return lambda rows: [row | changes for row in rows]


def score(table, value):
    def change(rows):
        next(row for row in rows[3][table] if row["score"] is not None)["score"] = value
        return rows

    return change


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (every(suite_version=1), "suite version 1, not 2"),
        (every(task_length=800), "task length 800, not 400"),
        (every(steps=5600), "wrong task length"),
        (lambda rows: rows[1:], "missing a run: sequence 0, seed 1"),
        (lambda rows: rows + rows[-1:], "duplicated run: sequence 9, seed 1"),
        (lambda rows: [*rows, rows[0] | {"seed": 5}], "outside the official grid"),
        (every(settings='{"lever": 1}'), "ids that do not follow"),
        (every(overrides='{"lever": 1}'), "overrides that are not its settings"),
        (every(settings="["), "damaged"),
        (every(needs="task-id"), "ids that do not follow"),
        (every(evaluations=[]), "lacks or repeats its evaluation"),
        (score("evaluations", float("nan")), "not finite"),
        (score("evaluations", None), "not finite"),
        (score("curves", float("inf")), "not finite"),
        (score("evaluations", 1000.0), "is not what the parquet files give"),
    ],
)
def test_verify_rejects(change, said, cli):
    cli(*SUBMIT)
    path = FOLDER / "hers.parquet"
    store.write(store.as_table(change(store.read(path).to_pylist())), path)
    assert said in cli("verify", status=1)


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("hers.py:Hers", "fame"),
        ("--suite minatar", "--suite chain"),
        ("smoke", "quick"),
        ("--full", "--set lever=1 --full"),
        ("--full", "--full --name=Other"),
        ("--full", "--seeds 1"),
    ],
)
def test_verify_rejects_a_command_that_would_make_other_runs(right, wrong, cli):
    cli(*SUBMIT)
    card = FOLDER / "hers.toml"
    card.write_text(card.read_text().replace(right, wrong))
    assert "made by another command" in cli("verify", "--write", status=1)


def test_an_edited_table_is_rejected_and_can_be_rewritten(cli):
    cli(*SUBMIT)
    table = FOLDER / "README.md"
    right = table.read_text()
    table.write_text(right.replace("Hers", "Best"))
    assert "verify --write" in cli("verify", status=1)
    cli("verify", "--write")
    assert table.read_text() == right


def test_misplaced_and_oversized_files_are_rejected(cli):
    cli(*SUBMIT)
    (FOLDER / "hers.parquet").rename("leaderboards/hers.parquet")
    with (FOLDER / "huge.parquet").open("wb") as file:
        file.truncate(10**10)
    out = cli("verify", status=1)
    assert "is not in leaderboards/SUITE/BUDGET" in out and "has no hers.parquet" in out
    assert "the limit is 20,000,000" in out


def test_rerun_repeats_one_run_on_request(cli):
    cli(*SUBMIT)
    path = FOLDER / "hers.parquet"
    assert "repeated exactly" in cli("verify", "--rerun", path)
    rows = store.read(path).to_pylist()
    rows[0]["evaluations"][0]["score"] += 1
    store.write(store.as_table(rows), path)
    assert "evaluations differ" in cli("verify", "--rerun", path, status=1)
    Path("hers.py").write_text(AGENT + "    edited = True")
    assert "not those that made" in cli("verify", "--rerun", path, status=1)
