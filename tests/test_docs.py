"""The manual's examples run, its links lead somewhere, and its table is the board's."""

import re
import runpy
import shlex
from pathlib import Path

import pytest

import crlbench
from crlbench import checking
from crlbench.cli.parser import build_parser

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


@pytest.mark.parametrize("text", blocks("toml"))
def test_suite_examples_run(text):
    Path("example.toml").write_text(text)
    assert len(crlbench.evaluate("random", "example.toml", steps_per_task=20).runs) == 1


@pytest.mark.parametrize("script", [one for one in blocks("sh") if "crlbench " in one.values[0]])
def test_commands_parse(script):
    for line in re.findall(r"\bcrlbench ([^>\n]*)", script.replace("\\\n", "")):
        assert build_parser().parse_args(shlex.split(line, comments=True)).command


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
    rows = re.findall(r"^\| \d+ (\|.*)", PAGES[0].read_text(), re.M)  # less the rank
    assert len(rows) >= 8 and all(row in board for row in rows)
