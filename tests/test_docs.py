"""The manual's examples run, its links lead somewhere, and its table is the board's."""

import re
import runpy
import shlex
import shutil
from itertools import pairwise
from pathlib import Path

import pytest

import crlbench
from crlbench.cli.parser import build_parser
from crlbench.commands import check as checking
from crlbench.core import suite_files
from crlbench.scoring import constants

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(language):
    return [
        pytest.param(text, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, text in enumerate(
            re.findall(f"```{language}\n(.*?)```", page.read_text(), re.S)
        )
    ]


@pytest.mark.parametrize("code", blocks("python"))
def test_python_examples_run_and_their_agents_pass_the_check(code, monkeypatch):
    monkeypatch.setattr(checking, "STEPS", 130)
    Path("example.py").write_text(code)
    runpy.run_path("example.py")
    for name in re.findall(r"^class (\w+)", code, re.M):
        assert not crlbench.check(f"example.py:{name}").findings


@pytest.mark.parametrize(
    ("suite", "steps"), [("minatar", 400), ("metaworld", 150), ("atari-freeway", 64)]
)
def test_the_first_example_runs_unchanged_on_each_learner(suite, steps):
    Path("anchor.py").write_text(blocks("python")[0].values[0])
    tasks = crlbench.load_suite(suite).sequences_at("smoke")[0][:2]
    short = crlbench.load_suite(suite).with_sequences("smoke", [tasks]).with_steps("smoke", steps)
    free, held = (
        crlbench.evaluate("anchor.py:Anchor", short, budget="smoke", settings={"strength": x})
        for x in (0, 1000)
    )
    drift = [one.distances.filter(kind="cf_kl")["value"].item() for one in (free, held)]
    assert drift[1] < drift[0]


@pytest.mark.parametrize("text", blocks("toml"))
def test_suite_and_paper_examples_run(text):
    Path("example.toml").write_text(text)
    if "[agents." in text:  # a paper file
        Path("my_agent.py").write_text(blocks("python")[0].values[0].replace("Anchor", "MyAgent"))
        assert "missing" in repr(crlbench.run("example.toml", dry_run=True))
        return
    assert len(crlbench.evaluate("random", "example.toml", steps_per_task=20).runs) == 1


def commands(page):
    script = "".join(re.findall("```sh\n(.*?)```", page.read_text(), re.S)).replace("\\\n", "")
    lines = re.findall(r"^(?:\./run )?crlbench ([^>\n]*)", script, re.M)
    return [shlex.split(line, comments=True) for line in lines]


@pytest.mark.parametrize("page", list(filter(commands, PAGES)), ids=lambda page: page.stem)
def test_commands_parse(page):
    for words in commands(page):
        assert build_parser().parse_args(words).command


@pytest.fixture
def two_games_a_life(monkeypatch):
    """The manual's commands make some seventy runs of MinAtar."""

    def read(path, model, real=suite_files.read_declaration):
        suite = real(path, model)
        if suite.name != "minatar":
            return suite
        pairs = [list(dict.fromkeys(tasks))[:2] for tasks in suite.sequences_at("smoke")]
        return suite.with_budget("smoke", sequences=pairs, steps_per_task=200)

    def calibrated(suite, real=constants._read):
        """Only `quick` has constants, and some commands need them."""
        if suite.name != "minatar":
            return real(suite)
        stamp = {"suite_hash": suite.fingerprint("smoke")}
        return {"smoke": real(suite)["quick"].model_copy(update=stamp)}

    monkeypatch.setattr(suite_files, "read_declaration", read)
    monkeypatch.setattr(constants, "_read", calibrated)


def test_a_new_users_commands_run(cli, monkeypatch, two_games_a_life):
    """In one folder, page after page, at the smoke budget. The others need clusters or extras."""
    monkeypatch.setattr(checking, "STEPS", 130)
    pages = [
        "writing-a-method",
        "writing-an-agent",
        "commands",
        "submitting",
        "exact",
        "suites/your-own",
    ]
    pages = [PAGES[0], *(ROOT / f"docs/{name}.md" for name in pages)]
    lakes, *_ = re.findall("```toml\n(.*?)```", pages[-1].read_text(), re.S)
    Path("lakes.toml").write_text(lakes.replace("quick", "smoke").replace("5000", "40"))
    Path("path/to/crlbench/leaderboards").mkdir(parents=True)
    for words in dict.fromkeys(tuple(words) for page in pages for words in commands(page)):
        if "--whole" in words:  # its page starts afresh, under a name that the README has used
            Path("my_agent.py").unlink()
            shutil.rmtree("results")
        shorter = [] if words[0] in ("new-agent", "check", "prune") else ["--budget", "smoke"]
        shorter += ["--first", "0.1", "--repeats", "1"] * (words[0] == "tune")
        counts = "--trials", "--jobs"
        words = ["2" if before in counts else word for before, word in pairwise(("", *words))]
        assert cli(*words, *shorter)
    assert Path("curves.pdf").exists()
    assert "Entries: 1. Problems: 0." in cli("verify", "path/to/crlbench")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", one).replace(" ", "-") for one in headings]


def test_the_readmes_rows_are_the_committed_boards():
    board = (ROOT / "leaderboards/minatar/quick/README.md").read_text()
    rows = re.findall(r"^(?:\| (?:[\d–]+|control) \||The runs tell).*", PAGES[0].read_text(), re.M)
    assert len(rows) >= 8 and all(row in board for row in rows)


def test_the_reproductions_tables_are_what_the_committed_runs_give(capsys):
    runpy.run_path(str(ROOT / "audit/tables.py"), run_name="__main__")
    tables = capsys.readouterr().out.strip().split("\n\n")
    page = (ROOT / "docs/reproduction.md").read_text()
    assert len(tables) == 5 and all(table in page for table in tables)
