"""A paper file's tables and figures: checked before any training, and written after it."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl

from ...core.errors import UsageError, unknown
from ...core.files import require_writable, write_text
from ...core.run import Run, run_id
from ...reports import plots
from ...results.tables import merged, read_files
from ..leaderboard import Leaderboard, leaderboard
from .declaration import FigureOutput, Output, Paper
from .plan import Contender, located

FORMATS = {
    ".tex": "latex", ".md": "markdown", ".csv": "csv", ".json": "json", ".html": "html",
    ".txt": "table",
}  # fmt: skip


class Outputs:
    def __init__(self, paper: Paper, file: Path, contenders: Sequence[Contender]) -> None:
        self.paper, self.file, self.contenders = paper, file, contenders
        paths: set[Path] = set()
        for place, output in self._declared():
            with located(file, place):
                self._check(output, self._chosen(output))
                if (path := self._path(output).resolve()) in paths:
                    raise UsageError(f"{output.file} would be written twice.")
                paths.add(path)

    def _declared(self) -> Iterator[tuple[str, Output]]:
        yield from ((f"the table {one.file}", one) for one in self.paper.tables)
        yield from ((f"the figure {one.file}", one) for one in self.paper.figures)

    def _path(self, output: Output) -> Path:
        return self.file.parent / Path(output.file).expanduser()

    def _chosen(self, output: Output) -> list[Contender]:
        suites = list(self.paper.suites)
        if output.suite is None and len(suites) > 1:
            raise UsageError(f"Say which suite it shows: {', '.join(suites)}.")
        if (suite := output.suite or suites[0]) not in suites:
            raise unknown("suite of this file:", suite, suites)
        here = [one for one in self.contenders if one.arena.key == suite]
        if not here:
            raise UsageError(f"No agent runs on {suite}.")
        return named(here, output.agents or ())

    def _check(self, output: Output, chosen: list[Contender]) -> None:
        path, arena = self._path(output), chosen[0].arena
        if path.is_dir():
            raise UsageError(f"{path} is a folder.")
        if isinstance(output, FigureOutput):
            plots.check(output.kind, path, output.width, output.name, len(chosen))
            if output.sequence not in (None, *(sequence for sequence, _ in arena.pairs)):
                raise UsageError(f"No run has sequence {output.sequence}.")
        elif path.suffix.lower() not in FORMATS:
            raise UsageError(f"A table's file ends in one of {', '.join(FORMATS)}.")

    def require_writable(self) -> None:
        for _, output in self._declared():
            require_writable(self._path(output).parent)

    def write(self, out: Path) -> tuple[dict[Path, str], list[str]]:
        """Each file with its caption, and why any other could not be made."""
        written, problems = {}, []
        for place, output in self._declared():
            path, chosen = self._path(output), self._chosen(output)
            board = board_of(chosen, out)
            try:
                if isinstance(output, FigureOutput):
                    options = output.model_dump(exclude={"file", "suite", "agents"})
                    ids = [str(one.entry_id) for one in chosen]
                    written[path] = plots.plot(board, out=path, agents=ids, **options)
                else:
                    write_text(path, board.render(FORMATS[path.suffix.lower()]))
                    written[path] = ""
            except UsageError as error:
                problems.append(f"{self.file}: {place}: {error}")
        return written, problems


def named(contenders: Sequence[Contender], names: Sequence[str]) -> list[Contender]:
    """Those with these names or keys, in that order. A key stands for its whole grid."""
    chosen = []
    for name in names:
        found = [one for one in contenders if name == one.key]
        found = found or [one for one in contenders if name == one.name]
        if not found:
            known = {text for one in contenders for text in (one.key, one.name)}
            raise unknown("agent of this file:", name, known)
        chosen += found
    return list(dict.fromkeys(chosen or contenders))


def board_of(contenders: Sequence[Contender], out: Path) -> Leaderboard:
    """These entries under the file's names, each on just the runs that the file asks for."""
    arena = contenders[0].arena
    own = {
        Run(one.entry, *pair).path(out): None
        for one in contenders
        if one.entry
        for pair in one.own_pairs
    }
    published = {one.published.path: one.published for one in contenders if one.published}
    wanted = [run_id(x.card.entry_id, *pair) for x in published.values() for pair in arena.pairs]
    results = merged(read_files(own), read_files(published).where(pl.col("run_id").is_in(wanted)))
    board = leaderboard(
        arena.suite, budget=arena.budget, results=results, published=False, pairs=arena.pairs
    )
    by_id = {one.entry_id: one for one in reversed(contenders)}
    for row in board.rows:
        one = by_id[row.fact("entry_id")]
        row.label, row.card = one.name, one.published and one.published.card
    for one in contenders:
        if (first := by_id[one.entry_id]) is not one:
            board.notes.append(f"{one.name} is the same entry as {first.name}, and has its row.")
    return board
