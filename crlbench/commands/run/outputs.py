"""A paper file's tables and figures: checked before any training, and written after it."""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from ...core.errors import UsageError, unknown
from ...core.files import require_writable, slug, write_text
from ...core.run import Run, run_id
from ...reports import plots
from ...reports.latex import escape
from ...reports.looks import Look, own_looks, published_look
from ...reports.tables import fact_columns
from ...results.tables import merged, read_files
from ...scoring.board import add_runs
from ...scoring.caveats import caveats
from ...scoring.constants import task_constants
from ...scoring.metrics import can_normalise
from ...scoring.ranking import rank_rows
from ...scoring.statistics import Statistic
from ..leaderboard import Leaderboard
from .declaration import FigureOutput, Output, Paper, TableOutput
from .plan import Arena, Contender, counted, located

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
                path, chosen = self._path(output), self._chosen(output)
                for one in [path, *_latex_beside(output, path)]:
                    if one.is_dir():
                        raise UsageError(f"{one} is a folder.")
                    if one.resolve() in paths:
                        raise UsageError(f"{one} would be written twice.")
                    paths.add(one.resolve())
                if isinstance(output, FigureOutput):
                    self._check_figure(output, chosen)
                else:
                    self._check_table(output, chosen[0].arena)

    def _declared(self) -> Iterator[tuple[str, TableOutput | FigureOutput]]:
        yield from ((f"the table {one.file}", one) for one in self.paper.tables)
        yield from ((f"the figure {one.file}", one) for one in self.paper.figures)

    def _path(self, output: Output) -> Path:
        return self.file.parent / Path(output.file).expanduser()

    def _on_its_suite(self, output: Output) -> list[Contender]:
        suites = list(self.paper.suites)
        if output.suite is None and len(suites) > 1:
            raise UsageError(f"Say which suite it shows: {', '.join(suites)}.")
        if (suite := output.suite or suites[0]) not in suites:
            raise unknown("suite of this file:", suite, suites)
        if not (here := [one for one in self.contenders if one.arena.key == suite]):
            raise UsageError(f"No agent runs on {suite}.")
        return here

    def _highlighted(self, output: Output) -> list[Contender]:
        names = output.highlight if isinstance(output, FigureOutput) else ()
        return named(self._on_its_suite(output), names) if names else []

    def _chosen(self, output: Output) -> list[Contender]:
        shown = named(self._on_its_suite(output), output.agents or ())
        return list(dict.fromkeys([*shown, *self._highlighted(output)]))

    def _check_figure(self, output: FigureOutput, chosen: list[Contender]) -> None:
        arena, highlights = chosen[0].arena, len(self._highlighted(output))
        plots.file_type(self._path(output))
        plots.check(arena.suite, arena.budget, highlights=highlights, **_options(output))
        if output.latex and not re.fullmatch(r"[\w./ -]+\.(pdf|png)", output.file):
            raise UsageError(
                "LaTeX includes only a .pdf or a .png whose path has no special signs."
            )
        if output.kind != "forest":
            plots.require_room(len(chosen))
        elif len(chosen) < 2:
            raise UsageError("A forest plot needs a second entry.")
        if output.kind == "diagnostics" and output.name is None:
            raise UsageError('Say which diagnostic to draw, as in name = "dormant_share".')
        if output.sequence not in (None, *(sequence for sequence, _ in arena.pairs)):
            raise UsageError(f"No run has sequence {output.sequence}.")
        if output.kind in ("cpu", "memory", "forest"):
            _require_scale(_empty_board(arena))

    def _check_table(self, output: TableOutput, arena: Arena) -> None:
        if self._path(output).suffix.lower() not in FORMATS:
            raise UsageError(f"A table's file ends in one of {', '.join(FORMATS)}.")
        board = _empty_board(arena)
        self._table(output, board)
        scaled = [metric.key for metric in (*board.metrics, *board.further_metrics)]
        raw = [*board.raw_metrics, *(one for group in board.measures.values() for one in group)]
        known = [*fact_columns(board), *scaled, *(metric.key for metric in raw)]
        for key in (column.partition("=")[0].strip() for column in output.columns):
            if key not in known:
                raise unknown("column", key, known)
            if key in scaled:
                _require_scale(board)

    def require_writable(self) -> None:
        for _, output in self._declared():
            require_writable(self._path(output).parent)

    def write(self, out: Path) -> tuple[dict[Path, str], list[str]]:
        """Each file with its caption, and why any other could not be made."""
        written, problems = {}, []
        for place, output in self._declared():
            path = self._path(output)
            try:
                if isinstance(output, FigureOutput):
                    written[path] = caption = self._figure(output, out)
                    for tex in _latex_beside(output, path):
                        write_text(tex, _figure_environment(output.file, caption))
                        written[tex] = ""
                else:
                    board = board_of(self._chosen(output), out, output.statistic)
                    write_text(path, self._table(output, board))
                    written[path] = ""
            except UsageError as error:
                problems.append(f"{self.file}: {place}: {error}")
        return written, problems

    def _table(self, output: TableOutput, board: Leaderboard) -> str:
        """Each LaTeX table is labelled after its file, so that two of one suite do not clash."""
        path, label = self._path(output), output.label
        if (format := FORMATS[path.suffix.lower()]) == "latex":
            label = label or f"tab:{slug(path.stem)}"
        return board.render(format, columns=output.columns, label=label, caption=output.caption)

    def _figure(self, output: FigureOutput, out: Path) -> str:
        chosen, looks = self._chosen(output), self._looks()
        board, by_id = board_of(chosen, out), {one.entry_id: one for one in reversed(chosen)}
        return plots.plot(
            board,
            out=self._path(output),
            agents=[str(one.entry_id) for one in chosen],
            highlight=[str(one.entry_id) for one in self._highlighted(output)],
            looks={row: looks[by_id[row.fact("entry_id")]] for row in board.rows},
            **_options(output),
        )

    def _looks(self) -> dict[Contender, Look]:
        """One for each name, on all the suites. Her own agents take theirs in the file's order."""
        usual: dict[str, Look] = {}
        for one in self.contenders:
            plain = not (one.declared.settings or one.declared.grid)
            name = one.published.path.stem if one.published else one.declared.agent or one.key
            look = published_look(name) if one.published or plain else None
            if look and look not in usual.values():
                usual.setdefault(one.name, look)
        own = own_looks((one.name for one in self.contenders if one.name not in usual), True)
        looks = {one: (own | usual)[one.name] for one in self.contenders}
        return {
            one: dataclasses.replace(look, colour=one.declared.colour or look.colour)
            for one, look in looks.items()
        }


def _latex_beside(output: Output, path: Path) -> list[Path]:
    """Not NAME.tex, which for a figure named after her paper would be the paper itself."""
    wanted = isinstance(output, FigureOutput) and output.latex
    return [path.with_name(f"{path.stem}-figure.tex")] * wanted


def _figure_environment(file: str, caption: str) -> str:
    return (
        "% Needs \\usepackage{graphicx}.\n"
        "\\begin{figure}[htbp]\n\\centering\n"
        f"\\includegraphics{{{file}}}\n"
        f"\\caption{{{escape(caption)}}}\\label{{fig:{slug(Path(file).stem)}}}\n"
        "\\end{figure}\n"
    )


def _options(output: FigureOutput) -> dict[str, Any]:
    return output.model_dump(exclude={"file", "suite", "agents", "highlight", "latex"})


def _require_scale(board: Leaderboard) -> None:
    if board.suite.kind == "retention" and not can_normalise(board.constants):
        raise UsageError(
            f"It needs scoring constants. Run: crlbench calibrate --suite {board.suite.source} "
            f"--budget {board.budget}"
        )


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


def _empty_board(arena: Arena) -> Leaderboard:
    constants = task_constants(arena.suite, arena.budget)
    return Leaderboard(arena.suite, arena.budget, constants, [], [], grid=arena.pairs)


def board_of(
    contenders: Sequence[Contender], out: Path, statistic: Statistic = "mean"
) -> Leaderboard:
    """These entries under the file's names, ranked on just the runs that the file asks for."""
    arena = contenders[0].arena
    own = {Run(x.entry, *pair).path(out) for x in contenders if x.entry for pair in x.own_pairs}
    published = {one.published.path: one.published for one in contenders if one.published}
    wanted = [run_id(x.card.entry_id, *pair) for x in published.values() for pair in arena.pairs]
    borrowed = read_files(published).where(pl.col("run_id").is_in(wanted))
    board = dataclasses.replace(_empty_board(arena), statistic=statistic)
    mine = read_files(sorted(own)).where(~pl.col("run_id").is_in(list(borrowed.runs["run_id"])))
    add_runs(board, merged(mine, borrowed), None, published=False)
    by_id = {one.entry_id: one for one in reversed(contenders)}
    for row in board.rows:
        one = by_id[row.fact("entry_id")]
        row.label = one.name
        if one.published:
            row.card = one.published.card.model_copy(update={"name": one.name})
    if set(arena.pairs) != set(arena.suite.grid(arena.budget)):
        board.notes.append(f"These runs are not the official grid, but {counted(arena.pairs)}.")
    for one in contenders:
        if (first := by_id[one.entry_id]) is not one:
            board.notes.append(f"{one.name} is the same entry as {first.name}, and has its row.")
    rank_rows(board)
    board.notes = caveats(board) + board.notes
    return board
