"""Progress on standard error: live bars on a terminal, and plain lines elsewhere."""

import sys
import time
from dataclasses import dataclass
from datetime import timedelta
from typing import Self

from rich import progress as bars
from rich.console import Console
from rich.table import Column

from ..core.run import Run
from .execution import Progress

PLAIN_SECONDS = 15


@dataclass
class _Watch:
    started: float
    first: Progress
    printed: float
    bar: bars.TaskID
    warm: bool = False


class Display:
    def __init__(self, total: int, quiet: bool) -> None:
        self.total, self.done, self.quiet = total, 0, quiet
        self.live = sys.stderr.isatty() and not quiet
        self.watches: dict[str, _Watch] = {}
        name = Column(no_wrap=True, overflow="ellipsis", ratio=1)
        self.bars = bars.Progress(
            bars.TextColumn("{task.description}", markup=False, table_column=name),
            bars.BarColumn(bar_width=8),
            bars.TextColumn("{task.fields[status]}", markup=False),
            console=Console(stderr=True),
            expand=True,
            transient=True,
            disable=not self.live,
        )

    def __enter__(self) -> Self:
        if self.live:
            self.bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self.live:
            self.bars.stop()

    def say(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)

    def update(self, run: Run, progress: Progress) -> None:
        now, key = time.monotonic(), str(id(run))
        if key not in self.watches:
            title = f"{run.entry.title or run.entry.label} {run.sequence}/{run.seed}"
            bar = self.bars.add_task(title, total=1, status="starting")
            self.watches[key] = _Watch(now, progress, now, bar)
        watch = self.watches[key]
        if not watch.warm and progress.steps > watch.first.steps:
            # The first steps include importing and compiling, and would spoil the forecast.
            watch.started, watch.printed, watch.first, watch.warm = now, now, progress, True
        gained, elapsed = progress.fraction - watch.first.fraction, now - watch.started
        if gained <= 0 or elapsed <= 0:
            return
        left = timedelta(seconds=round(elapsed * (1 - progress.fraction) / gained))
        score = "–" if progress.score is None else f"{progress.score:.3g}"
        status = (
            f"{progress.position + 1}/{len(run.tasks)} {run.tasks[progress.position][:14]}, "
            f"{(progress.steps - watch.first.steps) / elapsed:,.0f} steps/s, "
            f"score {score}, {left} left"
        )
        self.bars.update(watch.bar, completed=progress.fraction, status=status)
        # The first line comes soon, to show that the run is alive and how long it will take.
        wait = 4 if watch.printed == watch.started else PLAIN_SECONDS
        if not (self.live or self.quiet) and now - watch.printed >= wait:
            watch.printed = now
            self.say(f"{run}: task {status}")

    def finish(self, run: Run, outcome: str | None) -> None:
        self.done += 1
        if watch := self.watches.pop(str(id(run)), None):
            self.bars.remove_task(watch.bar)
        if outcome is not None:
            self.say(f"[{self.done}/{self.total}] {run}: {outcome}")
