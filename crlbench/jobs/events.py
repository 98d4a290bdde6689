"""A run's tables as TensorBoard's event files, written while the run goes on.

The files are only a view of the tables. A run that resumes writes them afresh from the tables in
its checkpoint, so no point is lost and none is doubled.
"""

import contextlib
import importlib.util
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..core.errors import missing_extra
from ..core.files import require_writable
from ..core.run import Run
from ..results import store

FINISHED = "finished"  # an empty file, beside the events of a whole run
Tables = Mapping[str, Sequence[Mapping[str, Any]]]
Point = tuple[int, str, float | str | None]  # a step, a tag and a value


def require_possible(folder: Path) -> None:
    if not importlib.util.find_spec("tensorboard"):
        raise missing_extra("--tensorboard", "tensorboard")
    require_writable(folder)


def folder_of(run: Run, root: Path) -> Path:
    """TensorBoard names a run by this path, which is the one that it has among the results."""
    return run.path(root).with_suffix("")


class Stream:
    def __init__(self, run: Run, root: Path) -> None:
        from tensorboard.compat.proto.event_pb2 import Event, SessionLog
        from tensorboard.summary.writer.event_file_writer import EventFileWriter

        self.run, self.folder = run, folder_of(run, root)
        self.written = dict.fromkeys(store.TABLES, 0)  # rows of each table
        (self.folder / FINISHED).unlink(missing_ok=True)
        for path in self.folder.glob("events.out.tfevents.*"):
            path.write_bytes(b"")  # an open TensorBoard would wait for ever for a deleted file
        self.writer = EventFileWriter(str(self.folder))
        # This tells a TensorBoard that is open to drop what it has read of an earlier attempt.
        self.writer.add_event(Event(step=0, session_log=SessionLog(status=SessionLog.START)))

    def update(self, tables: Tables, finished: bool) -> None:
        """Write the rows that are new."""
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.plugins.text.summary_v2 import text_pb

        new = {name: tables[name][count:] for name, count in self.written.items()}
        self.written = {name: len(tables[name]) for name in self.written}
        events: dict[int, Any] = {}
        for step, tag, value in _points(self.run, new):
            event = events.setdefault(step, Event(step=step, wall_time=time.time()))
            if isinstance(value, str):
                event.summary.MergeFrom(text_pb(tag, value))
            elif value is not None:
                event.summary.value.add(tag=tag, simple_value=value)
        for step in sorted(events):
            self.writer.add_event(events[step])
        if events:
            self.writer.flush()
        if finished:
            (self.folder / FINISHED).touch()

    def close(self) -> None:
        self.writer.close()


def write_stored(run: Run, out: Path, root: Path) -> None:
    """For a run that was made without its events, or on a machine with another disk."""
    if run.path(out).exists() and not (folder_of(run, root) / FINISHED).exists():
        with contextlib.closing(Stream(run, root)) as stream:
            stream.update(store.read(run.path(out)).to_pylist()[0], finished=True)


def _points(run: Run, tables: Tables) -> Iterator[Point]:
    """Steps count from the start of the life, in the run's unit."""
    suite = run.entry.suite
    edges = suite.bin_edges(run.entry.budget)

    def step(row: Mapping[str, Any]) -> int:
        return row["position"] * edges[-1] + edges[row.get("bin", -2) + 1]

    for row in tables["curves"]:
        for name in "score", "position", *suite.measures:
            yield step(row), f"training/{name}", row[name]
    scores = defaultdict(list)
    for row in tables["evaluations"]:
        group = "evaluation" if row["stage"] == "after" else "evaluation_before_end_task"
        scores[step(row), f"{group}/{row['task']}"].append(row["score"])
    yield from ((*where, sum(some) / len(some)) for where, some in scores.items())
    for row in tables["distances"]:
        yield step(row), f"distances/{row['kind']}", row["value"]
    for row in tables["diagnostics"]:
        index = "" if row.get("index") is None else f"/{row['index']}"
        yield step(row), f"diagnostics/{row['name']}{index}", row.get("text") or row.get("value")
