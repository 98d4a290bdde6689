"""The manual's examples run, its links lead somewhere, and its table is the board's."""

import inspect
import re
import runpy
import shlex
import shutil
import subprocess
import tarfile
from importlib import import_module
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

import crlbench
from crlbench.cli.parser import build_parser
from crlbench.commands.check import lives as checking
from crlbench.core import suite_files
from crlbench.core.catalogue import agents_for
from crlbench.scoring import constants

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
TUTORIAL, API = ROOT / "docs/tutorial.md", ROOT / "docs/python-api.md"


def fenced(page, language):
    return re.findall(f"```{language}\n(.*?)```", page.read_text(), re.S)


def blocks(language):
    """Each distinct example once. The tutorial has a test of its own."""
    ids = {}
    for page in (page for page in PAGES if page != TUTORIAL):
        for number, text in enumerate(fenced(page, language)):
            ids.setdefault(text, f"{page.stem}-{number}")
    return [pytest.param(text, id=name) for text, name in ids.items()]


def saved_files(page):
    """The examples that the page tells its reader to save, by their file names."""
    return dict(re.findall(r"\sas\s`([\w.-]+)`[:.]\n\n```\w+\n(.*?)```", page.read_text(), re.S))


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
        assert "missing" in repr(crlbench.run("example.toml", dry_run=True))
        return
    assert len(crlbench.evaluate("random", "example.toml", steps_per_task=20).runs) == 1


def commands(page):
    script = "".join(fenced(page, "sh")).replace("\\\n", "")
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
    pages = ["writing-a-method", "writing-an-agent", "commands", "submitting", "exact"]
    pages = [PAGES[0], *(ROOT / f"docs/{name}.md" for name in pages)]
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


def test_the_tutorial_ends_in_a_page_with_a_table_and_two_figures(cli, program, monkeypatch):
    monkeypatch.setattr(checking, "STEPS", 130)
    files = saved_files(TUTORIAL)
    for name, text in files.items():
        Path(name).write_text(text)
    assert re.search(r"PTQ.* 0 of 5", cli("run", "paper.toml", "--dry-run"))

    # Nothing is published at the smoke budget, so that entry is run too.
    paper = re.sub("seeds = .*", 'seeds = [1, 2]\nbudget = "smoke"', files["paper.toml"])
    Path("paper.toml").write_text(paper.replace("published =", "agent ="))
    said = {}
    for words in commands(TUTORIAL):
        shorter = ["--budget", "smoke"] * (words[0] in ("evaluate", "compare"))
        said.setdefault(words[0], cli(*with_one_job(words), *shorter))
    assert "One pair of runs cannot tell them apart" in said["compare"]
    assert len(re.findall("(ours.*|Finetune.*) 1 of 2", said["run"])) == 2  # her earlier runs

    latex, *arguments = fenced(TUTORIAL, "sh")[-1].split()
    subprocess.run([program(latex), "-halt-on-error", *arguments], check=True, capture_output=True)
    assert "(1 page" in Path("paper.log").read_text()
    text = subprocess.check_output([program("pdftotext"), "paper.pdf", "-"], text=True)
    assert all(part in text for part in ("Table 1", "Figure 1", "Figure 2", "shrinking", "(ours)"))


def with_one_job(words):
    return ["1" if before == "--jobs" else word for before, word in pairwise(("", *words))]


def write_cifar(path):
    """A tiny archive in CIFAR-10's binary format, with an image of each class in each batch."""
    pixels = np.random.default_rng(0).integers(256, size=(5, 10, 3072), dtype=np.uint8)
    path.parent.mkdir(exist_ok=True)
    with tarfile.open(path, "w:gz") as archive:
        for number, batch in enumerate(pixels, 1):
            np.column_stack([np.arange(10, dtype=np.uint8), batch]).tofile("batch")
            archive.add("batch", f"cifar-10-batches-bin/data_batch_{number}.bin")


SUITE_PAGES = [page for page in PAGES if page.parent.name == "suites" and commands(page)]


@pytest.mark.parametrize("page", SUITE_PAGES, ids=lambda page: page.stem)
def test_a_suite_pages_commands_run(page, cli, monkeypatch):
    """At the smoke budget, with two short tasks a life and two seeds."""

    def read(path, model, real=suite_files.read_declaration):
        suite = real(path, model)
        small = suite.budgets.get("smoke", suite.budget("quick"))
        first = (small.sequences or suite.sequences)[0][:2]
        changes = {"seeds": [1, 2]}
        if not small.episodes_per_task:
            changes["steps_per_task"] = 80
        budgets = suite.budgets | {"smoke": small.model_copy(update=changes)}
        return suite.model_copy(update={"budgets": budgets}).with_sequences("smoke", [first])

    monkeypatch.setattr(suite_files, "read_declaration", read)
    for name, text in saved_files(page).items():
        Path(name).write_text(text)
    for words in commands(page):
        suite = words[words.index("--suite") + 1] if "--suite" in words else ""
        if suite == "craftax":  # JAX takes long to compile it, and the tests of suites do that
            agents = [word for flag, word in pairwise(words) if flag == "--agent"]
            assert set(agents) <= set(agents_for(crlbench.load_suite(suite), "discrete"))
            continue
        if suite.startswith("images:"):
            write_cifar(Path(suite.removeprefix("images:")))
        if sized := re.fullmatch(r"(elevator|y-chain)-(\d+)\.toml", suite):  # her edited copy
            text = (ROOT / f"suites/ptd/{sized[1]}.toml").read_text()
            text = text.replace(f'name = "{sized[1]}"', f'name = "{Path(suite).stem}"')
            Path(suite).write_text(re.sub(r"length = \d+", f"length = {sized[2]}", text))
        shorter = ["--budget", "smoke", *["--visits", "2"] * (words[0] == "calibrate")]
        assert cli(*with_one_job(words), *shorter)


def test_the_api_page_has_every_public_name_and_its_real_signature():
    shown = {}
    for call in re.findall(r"^\w+\(.*?\)$", "".join(fenced(API, "py")), re.S | re.M):
        exec(f"def {call}: ...", {}, shown)
    classes = re.findall(r"`(\w+)`", "".join(re.findall(r"^\|[^|]*", API.read_text(), re.M)))
    assert sorted([*shown, *classes]) == sorted(crlbench.__all__)
    assert all(hasattr(crlbench, name) for name in classes)

    def parameters(function):
        return [
            (x.name, x.kind, x.default) for x in inspect.signature(function).parameters.values()
        ]

    for name, function in shown.items():
        assert parameters(function) == parameters(getattr(crlbench, name)), name
    others = re.findall(r"^- `(crlbench[\w.]+)`(.*?)(?=^- |\Z)", API.read_text(), re.S | re.M)
    assert others
    for module, text in others:
        for name in re.findall(r"(?<!\[)`(\w+)`", text):
            assert hasattr(import_module(module), name), name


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
