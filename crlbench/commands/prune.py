"""`prune`: list the entries that newer code has superseded, and remove them when told to."""

import contextlib
import shutil
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from ..core.errors import UsageError
from ..jobs import checkpoint, keeping, ledger
from ..reports import printable
from ..reports.tables import Cell, Column, Table, size_text
from ..reports.terminal import paragraphs, table_text
from ..results import store
from ..results.staleness import FACTS, superseded


@dataclass(frozen=True)
class Superseded:
    agent: str
    suite: str
    budget: str
    entry_id: str
    folder: Path
    runs: int
    bytes: int  # with any kept agents
    successor: str  # the id of the entry that the present code has made
    successor_runs: int


@dataclass(frozen=True, repr=False)
class Pruning:
    entries: list[Superseded]
    deleted: bool

    def __repr__(self) -> str:
        if not self.entries:
            return "No entry is superseded."
        columns = [Column(title, False) for title in ("Suite", "Agent", "Entry")]
        columns += [Column("Runs"), Column("Size"), Column("Successor", False), Column("Its runs")]
        rows = [
            (f"{x.suite}, {x.budget}", x.agent, x.entry_id[:6], x.runs, size_text(x.bytes),
             x.successor[:6], x.successor_runs)
            for x in self.entries
        ]  # fmt: skip
        cells = [[Cell(printable(str(text))) for text in row] for row in rows]
        table = Table("Entries whose code has changed, and has been run again", columns, cells)
        advice = "Nothing was removed. To remove these for good, add --delete."
        return f"{table_text(table)}\n\n{paragraphs(['Removed.' if self.deleted else advice])}"


def prune(out: str | Path = "results", *, delete: bool = False) -> Pruning:
    """The superseded entries in a results folder. With `delete`, they are removed."""
    if not (out := Path(out)).is_dir():
        raise UsageError(f"There is no results folder {out}.")
    files, facts = {}, []
    for folder in sorted(out.glob("[!.]*/*/*-" + "[0-9a-f]" * 16)):
        paths = sorted(folder.glob("sequence-*-seed-*.parquet"))
        runs = [run for path in paths for run in store.read(path).select(FACTS).to_pylist()]
        # A folder with another entry's runs in it, or a link to one, is not ours to remove.
        if {run["entry_id"] for run in runs} == {folder.name[-16:]} and not folder.is_symlink():
            files[folder.name[-16:]] = paths
            facts += runs
    first, entries = {run["entry_id"]: run for run in facts}, []
    for key, successor in superseded(pl.DataFrame(facts)).items() if facts else ():
        run, folder = first[key], files[key][0].parent
        size = sum(
            path.stat().st_size for path in (*files[key], *folder.glob(f"{keeping.FOLDER}/*"))
        )
        where = run["agent"], run["suite"], run["budget"], key, folder
        entries.append(Superseded(*where, len(files[key]), size, successor, len(files[successor])))
    for entry in entries if delete else ():
        _remove(entry, files[entry.entry_id], out)
    return Pruning(entries, delete)


def _remove(entry: Superseded, files: list[Path], out: Path) -> None:
    run_ids = ledger.withdraw(out, entry.folder.relative_to(out).as_posix())
    checkpoint.remove_finished(out, run_ids)
    if (kept := entry.folder / keeping.FOLDER).is_dir():
        shutil.rmtree(kept)
    for path in files:
        path.unlink()
    with contextlib.suppress(OSError):  # any file of her own stays
        entry.folder.rmdir()
