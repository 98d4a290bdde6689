"""What checkpoints cost, and whether memory stays flat over a life ten times the usual length.

    python benchmarks/long_runs.py

It lives 3.5 million steps of MinAtar through the real executor, with a full replay of 100,000. The
agent updates rarely, so that the run is short and the checkpoints' share of it is at its worst.
"""

import tempfile
import time
from pathlib import Path

import psutil

import crlbench
from crlbench.core.run import Run
from crlbench.jobs.checkpoint import Checkpoint
from crlbench.jobs.execution import Event, Job, Outcome, Progress, execute
from crlbench.jobs.planning import make_entry

if __name__ == "__main__":
    suite = crlbench.load_suite("minatar@1").with_steps("quick", 500_000)
    run = Run(make_entry("finetune", suite, "quick", {"update_every": 256}), 7, 1)
    peaks: dict[int, int] = {}
    saves: list[float] = []
    save = Checkpoint.save

    def timed(*arguments: object) -> None:
        start = time.perf_counter()
        save(*arguments)
        saves.append(time.perf_counter() - start)

    def watch(_: str, event: Event) -> None:
        if isinstance(event, Progress):
            held = psutil.Process().memory_info().rss
            peaks[event.position] = max(peaks.get(event.position, 0), held)
        elif isinstance(event, Outcome):
            print(event.text)

    Checkpoint.save = timed
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        execute(Job([run], Path(folder)), watch)
        seconds = time.perf_counter() - start
    print("Peak MB in each task:", *(f"{peak / 1e6:.0f}" for peak in peaks.values()))
    print(
        f"{len(saves)} checkpoints took {sum(saves):.2f} s: {sum(saves) / seconds:.2%} of the run"
    )
