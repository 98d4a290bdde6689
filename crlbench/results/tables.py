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
from .store import MEASURED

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
    """Every run in these folders or files. A run that is there twice must agree with itself."""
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
    if first.all():
        return unnest(rows)
    _require_agreement(rows.filter(pl.col("run_id").is_duplicated()))
    return unnest(rows.filter(first))


def _require_agreement(copies: pl.DataFrame) -> None:
    numbered = copies.with_columns(run="run_id", run_id=pl.int_range(pl.len()))
    distinct = _fingerprints(unnest(numbered)).unique(["run", *MEASURED], maintain_order=True)
    clashing = distinct.filter(pl.col("run").is_duplicated()).sort("run", maintain_order=True)
    if len(clashing):
        a, b = clashing.head(2).iter_rows(named=True)
        raise UsageError(
            f"{a['file']} and {b['file']} hold different measurements of one run "
            f"({a['agent']}, sequence {a['sequence']}, seed {a['seed']}).\n"
            "Another processor or package version can cause that. Move one of them away."
        )


def _fingerprints(results: Results) -> pl.DataFrame:
    """The runs, with a hash of each of their tables of measurements."""
    runs = results.runs
    for name in MEASURED:
        table: pl.DataFrame = getattr(results, name)
        # A column that only another suite records is null here, or absent.
        used = sorted(one.name for one in table if one.null_count() < len(table))
        hashes = table.select(
            "run_id", pl.struct(used or "run_id").struct.with_fields(run_id=0).hash().alias(name)
        )
        by_run = hashes.group_by("run_id").agg(pl.col(name).bitwise_xor())
        runs = runs.join(by_run, on="run_id", how="left", maintain_order="left")
    return runs


def agree(a: Results, b: Results) -> bool:
    """Whether the runs that are in both have the same measurements."""
    shared = pl.col("run_id").is_in(list(set(a.runs["run_id"]) & set(b.runs["run_id"])))
    ours, theirs = (
        _fingerprints(one.where(shared)).select("run_id", *MEASURED).sort("run_id")
        for one in (a, b)
    )
    return ours.equals(theirs)


def merged(a: Results, b: Results) -> Results:
    """Of two sets of runs that have none in common."""
    pairs = ([getattr(a, name), getattr(b, name)] for name in ("runs", *store.TABLES))
    return Results(*(pl.concat(pair, how="diagonal_relaxed") for pair in pairs))


def unnest(rows: pl.DataFrame) -> Results:
    tables = [
        rows.select("run_id", name).filter(pl.col(name).list.len() > 0).explode(name).unnest(name)
        for name in store.TABLES
    ]
    return Results(rows.drop(*store.TABLES), *tables)
