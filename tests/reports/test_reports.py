"""Every format, with names that would break it."""

import csv
import html
import io
import json
import os
import re
import subprocess
from base64 import b64decode
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from toys import Averager, give_constants, write_suite

import crlbench
from crlbench.reports import PLOTS
from crlbench.results.cards import Card

NAMES = ["a|b", "x_y%", "=1+1", "[bold]", "<script>", r"_$\frac{a$ & #~^", "**`é`** λ"]
CARD = "<img src=x onerror=alert(1)> [a](b) | *c*"


class Choosy(Averager):
    def diagnostics(self):
        return super().diagnostics() | {"warm_up": ["fresh", "$meta$"][int(self.values[0] > 1)]}


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("board"))
        suite = give_constants(write_suite(noise=1.0))
        for i, name in enumerate(NAMES):
            crlbench.evaluate(Choosy, suite, full=True, name=name, settings={"epsilon": i / 7})
        board = crlbench.leaderboard(suite, further=True)
    texts = dict.fromkeys(["name", "authors", "description", "tuning", "command", "entry_id"], CARD)
    board.rows[0].card = Card(needs="nothing", link='https://example.org/")<b>', **texts)
    return board


def test_the_terminal_fits_80_columns_and_reads_no_markup(board):
    text = board.render()
    assert max(map(len, text.splitlines())) <= 80
    assert all(name in text for name in NAMES)
    for part in ("Told", "Runs", "performance", "transfer", "Forgetting", "cf_kl", "CPU s", "±"):
        assert part in text


def test_a_long_name_wraps_and_no_number_is_cut(board, monkeypatch):
    numbers = re.findall(r"-?\d+\.\d+", board.render())
    monkeypatch.setattr(board.rows[0], "label", "W" * 100)
    text = board.render()
    assert max(map(len, text.splitlines())) <= 80 and re.findall(r"-?\d+\.\d+", text) == numbers


def test_markdown_renders_as_the_same_text(board):
    page = MarkdownIt().enable("table").render(board.render("markdown"))
    cells = [html.unescape(cell) for cell in re.findall(r"<td[^>]*>(.*)</td>", page)]
    assert set(NAMES) <= set(cells)
    assert not re.search("<(script|img|em|b)\\b", page) and page.count("<a ") == 1


def test_csv_and_json_agree_and_no_cell_is_a_formula(board):
    rows = list(csv.DictReader(io.StringIO(board.render("csv"))))
    entries = json.loads(board.render("json"))
    assert sorted(entry["agent"] for entry in entries) == sorted(NAMES)
    for row, entry in zip(rows, entries, strict=True):
        assert row["agent"] == entry["agent"].replace("=1", "'=1")
        assert float(row["forward_transfer"]) == entry["forward_transfer"]


def test_latex_compiles_to_the_same_text(board, program):
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    Path("paper.tex").write_text(f"{preamble}\n{board.render('latex')}\\end{{document}}")
    done = subprocess.run(
        [program("pdflatex"), "-halt-on-error", "paper.tex"],
        capture_output=True,
        text=True,
        input="",
    )
    assert done.returncode == 0 and "Overfull" not in done.stdout, done.stdout
    text = subprocess.check_output([program("pdftotext"), "-layout", "paper.pdf", "-"], text=True)
    # LaTeX's default font draws an underscore as a rule, which is not text.
    assert all(
        name in text for name in ["a|b", "y%", "=1+1", "[bold]", "<script>", r"\frac{a$ & #"]
    )
    assert f"{board.rows[0].mean('average_performance'):.2f}".lstrip("-") in text


FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
--disable-component-update --disable-sync --window-size=500,800 --dump-dom"""
PROBE = """<script>addEventListener("load", () => {
  const table = document.querySelector("table"), buttons = table.querySelectorAll("button");
  const column = i => [...table.tBodies[0].rows].map(row => row.cells[i]);
  const at = title => [...buttons].findIndex(button => button.textContent === title);
  const i = at("Forward transfer");
  const values = () => { buttons[i].click(); return column(i).map(cell => +cell.dataset.value); };
  const found = {
    names: column(at("Agent")).map(cell => cell.textContent), first: values(), second: values(),
    drawn: [...document.images].map(image => image.naturalWidth > 0),
    fetched: performance.getEntriesByType("resource").length,
    scripts: document.scripts.length,
    overflow: document.documentElement.scrollWidth > innerWidth,
  };
  document.title = btoa(encodeURIComponent(JSON.stringify(found)));
})</script>"""


def test_the_page_works_in_chromium(board, program, tmp_path):
    page = tmp_path / "board.html"
    page.write_text(board.render("html").replace("</body>", PROBE + "</body>"))
    flags = FLAGS.split()
    flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [program("chromium"), *flags, f"--user-data-dir={tmp_path}/profile", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=240).stdout
    found = json.loads(unquote(b64decode(re.search("<title>(.*)</title>", dom)[1])))
    transfer = sorted(entry["forward_transfer"] for entry in json.loads(board.render("json")))
    assert found == {
        "names": [row.label for row in board.rows],
        "first": transfer[::-1],
        "second": transfer,
        "drawn": [True] * (len(PLOTS) - 2),  # all but the two that need an option
        "fetched": 0,
        "scripts": 2,
        "overflow": False,
    }


@pytest.mark.parametrize("kind", PLOTS)
def test_every_plot_is_one_column_wide_and_names_its_entries(board, kind):
    name = "best" if kind == "diagnostics" else None
    options = {"name": name, "highlight": NAMES[3:4] * (kind == "forest")}
    caption = crlbench.plot(board, kind, "figure.svg", agents=NAMES[3:6], **options)
    assert ElementTree.parse("figure.svg").getroot().get("width") == "244.8pt"
    assert "runs" in caption and "_$\\frac{a$" in Path("figure.svg").read_text()


@pytest.mark.parametrize(("suffix", "start"), [("png", b"\x89PNG"), ("PDF", b"%PDF")])
def test_file_types(board, suffix, start):
    crlbench.plot(board, "curves", f"figure.{suffix}")
    assert Path(f"figure.{suffix}").read_bytes().startswith(start)


def test_a_diagnostic_is_drawn_at_the_end_of_each_bin(board):
    figure = crlbench.figure(board, "diagnostics", agents="a|b", sequence=0, name="best")
    row, line = board.find("a|b"), figure.axes[0].lines[0]
    results = row.on(row.scores.filter(sequence=0)).results()
    last = results.diagnostics.filter(name="best", position=2, bin=4)["value"].mean()
    assert (line.get_xdata()[-1], line.get_ydata()[-1]) == (results.curves["end"].max(), last)
    for name, said in (None, "--name: best"), ("bets", "Did you mean 'best'"):
        with pytest.raises(crlbench.UsageError, match=said):
            crlbench.plot(board, "diagnostics", name=name)


def test_the_performance_plot_ends_at_the_tables_number(board):
    row = board.find("a|b")
    figure = crlbench.figure(board, "performance", agents="a|b", sequence=0)
    expected = row.scores.filter(sequence=0)["average_performance"].mean()
    assert figure.axes[0].lines[0].get_ydata()[-1] == pytest.approx(expected)


def test_a_plot_that_cannot_be_made_says_why(board):
    with pytest.raises(crlbench.UsageError, match=r"\.png, \.svg or \.pdf"):
        crlbench.plot(board, "curves", "figure.jpg")
    with pytest.raises(crlbench.UsageError, match="no run of sequence 5"):
        crlbench.plot(board, "curves", sequence=5)
