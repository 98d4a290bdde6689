"""Stored runs as polars tables."""

import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import polars as pl
import pyarrow as pa

from ..core.errors import UsageError
from . import store

BATCH = 100


@dataclass(frozen=True, repr=False)
class Results:
    """One row a run in `runs`; the other tables refer to it by `run_id`."""

    runs: pl.DataFrame
    curves: pl.DataFrame
    evaluations: pl.DataFrame
    distances: pl.DataFrame
    diagnostics: pl.DataFrame

    def __repr__(self) -> str:
        return f"<Results: {len(self.runs)} runs of {self.runs['entry_id'].n_unique()} entries>"

    def where(self, *conditions: pl.Expr) -> "Results":
        """The runs that meet conditions on the columns of `runs`."""
        runs = self.runs.filter(*conditions)
        if len(runs) == len(self.runs):
            return self
        kept = pl.col("run_id").is_in(runs["run_id"].implode())
        return Results(runs, *(getattr(self, name).filter(kept) for name in store.TABLES))


def load_results(*folders: str | Path) -> Results:
    """Every run in these folders or files. A run that is there twice is loaded once."""
    return read_files([path for folder in folders for path in result_files(Path(folder))])


def result_files(folder: Path) -> list[Path]:
    """The parquet files below a folder. Hidden ones are from tuning, or are unfinished."""
    if folder.is_file():
        return [folder]
    if not folder.is_dir():
        raise UsageError(f"There is no results folder {folder}.")

    def refuse(error: OSError) -> None:
        raise UsageError(f"Cannot read {error.filename}: {error.strerror}.")

    found = []
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += [Path(parent, n) for n in files if n.endswith(".parquet") and n[0] != "."]
    return sorted(found)


def read_rows(paths: Sequence[Path]) -> pa.Table:
    """The files' rows as they are stored, with a column that names each one's `file`."""
    batches = [paths[i : i + BATCH] for i in range(0, len(paths), BATCH)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return _joined(list(pool.map(_read_batch, batches or [[]])))


def _read_batch(paths: Sequence[Path]) -> pa.Table:
    """Many small tables take far more memory than one."""
    tables = [store.read(path) for path in paths]
    names = [str(path) for path, rows in zip(paths, tables, strict=True) for _ in range(len(rows))]
    rows = _joined(tables or [store.as_table([])]).combine_chunks()
    return rows.append_column("file", pa.array(names, pa.string()))


def _joined(tables: list[pa.Table]) -> pa.Table:
    return pa.concat_tables(tables, promote_options="permissive")


def read_files(paths: Iterable[Path]) -> Results:
    rows = pl.DataFrame(pl.from_arrow(read_rows(list(paths)), rechunk=False))
    first = rows["run_id"].is_first_distinct()
    return unnest(rows if first.all() else rows.filter(first))


def unnest(rows: pl.DataFrame) -> Results:
    tables = [
        rows.select("run_id", name).filter(pl.col(name).list.len() > 0).explode(name).unnest(name)
        for name in store.TABLES
    ]
    return Results(rows.drop(*store.TABLES), *tables)
