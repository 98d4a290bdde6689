"""`site`: every board as one static website."""

import sys
from pathlib import Path

from ..core.errors import UsageError
from ..core.files import require_writable, write_text
from ..core.suite_files import list_suites
from ..reports.page import GENERATOR, board_html
from ..reports.site import front_page
from .leaderboard import Folders, leaderboard, local_results, published_folder

INDEX = "index.html"
DOWNLOADS = {"CSV": "board.csv", "JSON": "board.json", "LaTeX": "board.tex"}


def site(
    out: str | Path,
    *,
    results: Folders = None,
    published: str | Path | None = None,
    quiet: bool = False,
) -> Path:
    """Write a page for each board of an installed suite, and give the front page's path.

    It shows the published entries, and those in `results` only if that is given.
    """
    out, root = Path(out), Path(published or published_folder())
    if (out / INDEX).is_file() and GENERATOR.encode() not in (out / INDEX).read_bytes():
        raise UsageError(f"{out / INDEX} is not crlbench's page. Give another --out, or move it.")
    own = local_results(results or [])
    require_writable(out)
    boards = {}
    for suite in list_suites(every_version=True):
        for budget in suite.budgets:
            has_own = len(own.runs.filter(suite=suite.name, budget=budget))
            if not (has_own or suite.board_folder(root, budget).is_dir()):
                continue
            board = leaderboard(suite, budget=budget, results=own, published=root, further=True)
            if not board.rows:
                continue
            folder = suite.board_folder(Path(), budget)
            if not quiet:
                print(f"Writing {out / folder}", file=sys.stderr)
            links = {"All boards": f"../../{INDEX}"} | DOWNLOADS
            write_text(out / folder / INDEX, board_html(board, links))
            for format, name in DOWNLOADS.items():
                write_text(out / folder / name, board.render(format.lower()))
            boards[folder.as_posix()] = board
    write_text(out / INDEX, front_page(boards))
    return out / INDEX
