"""The results format: parquet with one row for each run, and its tables nested in that row.

So a run is one file, written atomically, and an entry is the same rows in one file.
"""

import json
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ..core.errors import UsageError
from ..core.files import refuse_oversized, replacing

FORMAT_VERSION = 1
MAX_FILE_BYTES = 100_000_000
MAX_VALUES = 50_000_000  # in one file, since parquet can pack billions into a few bytes

_TEXT, _WHOLE, _REAL = pa.string(), pa.int64(), pa.float64()
RUN_COLUMNS = {
    "format_version": _WHOLE,
    "run_id": _TEXT,
    "entry_id": _TEXT,
    "agent": _TEXT,
    "agent_source": _TEXT,
    "agent_class": _TEXT,
    "agent_code": _TEXT,
    "needs": _TEXT,
    "settings": _TEXT,
    "overrides": _TEXT,
    "tuning": _TEXT,
    "suite": _TEXT,
    "suite_version": _WHOLE,
    "suite_hash": _TEXT,
    "budget": _TEXT,
    "official": pa.bool_(),
    "unit": _TEXT,
    "task_length": _WHOLE,
    "sequence": _WHOLE,
    "seed": _WHOLE,
    "tasks": pa.list_(_TEXT),
    "steps": _WHOLE,
    "seconds": _REAL,
    "cpu_seconds": _REAL,
    "updates": _WHOLE,
    "parameters": _WHOLE,
    "memory": _WHOLE,
    "device": _TEXT,
    "versions": _TEXT,
    "inputs": _TEXT,
    "state_bytes": _WHOLE,
    "num_envs": _WHOLE,
}
# What results from before these columns hold in them.
ADDED_COLUMNS = {"inputs": "{}", "state_bytes": None, "num_envs": None}
TABLES = {
    "curves": {
        "position": _WHOLE,
        "task": _TEXT,
        "bin": _WHOLE,
        "start": _WHOLE,
        "end": _WHOLE,
        "episodes": _WHOLE,
        "score": _REAL,
    },
    "evaluations": {
        "position": _WHOLE,
        "task": _TEXT,
        "stage": _TEXT,
        "episode": _WHOLE,
        "score": _REAL,
        "length": _WHOLE,
    },
    "distances": {"position": _WHOLE, "kind": _TEXT, "value": _REAL},
    "diagnostics": {
        "position": _WHOLE,
        "bin": _WHOLE,
        "name": _TEXT,
        "index": _WHOLE,
        "value": _REAL,
        "text": _TEXT,
    },
}
MEASURED = ("curves", "evaluations", "distances")  # diagnostics may hold an agent's own timings


def as_table(records: list[dict[str, Any]]) -> pa.Table:
    """Runs as rows. Columns that a suite adds to a table hold real numbers."""
    columns = dict(RUN_COLUMNS)
    for name, known in TABLES.items():
        added = {key: _REAL for record in records for row in record[name][:1] for key in row}
        columns[name] = pa.list_(
            pa.struct(known | {k: v for k, v in added.items() if k not in known})
        )
    return pa.Table.from_pylist(records, pa.schema(columns))


def write(table: pa.Table, path: Path) -> None:
    # A board reads thousands of single runs, and zstd takes longer to set up than they to read.
    single = len(table) == 1
    with replacing(path) as file:
        pq.write_table(
            table,
            file,
            compression="snappy" if single else "zstd",
            use_dictionary=not single,
            write_page_checksum=True,
            write_statistics=False,
            store_schema=False,
        )


def read(path: Path) -> pa.Table:
    """The runs in a file. One that is damaged, foreign or too new is refused by name."""
    refuse_oversized(path, MAX_FILE_BYTES)
    try:
        with pq.ParquetFile(path, page_checksum_verification=True, pre_buffer=False) as file:
            if (values := _count_values(file.metadata)) > MAX_VALUES:
                raise UsageError(f"{path} holds {values:,} values; the limit is {MAX_VALUES:,}.")
            table = file.read(use_threads=False)
        version = max(table["format_version"].to_pylist())
        if version > FORMAT_VERSION:
            raise UsageError(
                f"{path} has results format {version}, and this crlbench reads up to "
                f"{FORMAT_VERSION}. Upgrade crlbench."
            )
        names = table.schema.names
        for place, (name, kind) in enumerate(RUN_COLUMNS.items()):
            if name in ADDED_COLUMNS and name not in names:
                filled = pa.array([ADDED_COLUMNS[name]] * len(table), kind)
                table = table.add_column(place, name, filled)
        _check_columns(table)
    except (pa.ArrowException, OSError, KeyError, TypeError, ValueError, RecursionError) as error:
        cause = str(error).splitlines()[0][:100]
        raise UsageError(
            f"{path} is damaged, or is not a crlbench result ({cause}).\n"
            "Move it out of the folder; the command that made it will then redo its runs."
        ) from None
    return table


def measurements(table: pa.Table) -> list[dict[str, Any]]:
    return table.select(MEASURED).to_pylist()


def _count_values(metadata: pq.FileMetaData) -> int:
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    return sum(g.column(i).num_values for g in groups for i in range(metadata.num_columns))


_checked: list[pa.Schema] = []
_OPTIONAL = ("updates", "parameters", "memory", "state_bytes", "num_envs")


def _check_columns(table: pa.Table) -> None:
    schema = table.schema
    if schema not in _checked:
        wrong = [name for name, kind in RUN_COLUMNS.items() if schema.field(name).type != kind]
        for name, known in TABLES.items():
            found = {
                field.name: field.type
                for field in getattr(schema.field(name).type, "value_type", ())
            }
            wrong += [f"{name}.{key}" for key, kind in known.items() if found.get(key) != kind]
        if wrong:
            raise ValueError(f"column {wrong[0]} is missing or has the wrong type")
        _checked.append(schema)
    columns = zip(schema.names, table.columns, strict=True)
    if any(column.null_count and name not in _OPTIONAL for name, column in columns):
        raise ValueError("a run lacks a required value")
    for name in ("settings", "overrides", "tuning", "versions", "inputs"):
        if not all(isinstance(json.loads(text), dict) for text in set(table[name].to_pylist())):
            raise ValueError(f"column {name} does not hold JSON objects")
