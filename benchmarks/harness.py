"""What the harness itself costs: a step, --help, a large replay, and a large leaderboard.

python benchmarks/harness.py [step] [help] [replay] [board]
"""

import itertools
import resource
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import crlbench
from crlbench.commands.leaderboard import published_folder
from crlbench.core.run import Run
from crlbench.jobs.planning import make_entry
from crlbench.results import store
from crlbench.training.building import make_env
from crlbench.training.loop import Life

SUITE = crlbench.load_suite("minatar")


def timed(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def command(*words):
    subprocess.run([sys.executable, "-m", "crlbench", *words], check=True, capture_output=True)


class Idle:
    action = np.zeros(1, int)

    def __init__(self, spec):
        pass

    def act(self, observations):
        return self.action

    def observe(self, step):
        pass

    def policy(self, task):
        return lambda observations, rng: np.zeros(len(observations), int)


def step(steps=20_000):
    """The loop with an agent that does nothing, less the bare environment. Best of five."""

    def bare(env):
        for _ in range(steps):
            if env.step(0)[2]:
                env.reset()

    def harnessed(life):
        while life.steps < steps:
            life.advance(0.01)

    for game in SUITE.tasks:
        alone = SUITE.model_copy(update={"sequences": [[game]], "default_sequence": 0})
        run, env = Run(make_entry(Idle, alone, "paper"), 0, 1), make_env(SUITE, game)
        env.reset(seed=1)
        own = min(timed(bare, env) for _ in range(5)) / steps
        lives = (Life(run, Idle) for _ in range(5))
        whole = min(timed(harnessed, life) / life.steps for life in lives)
        print(f"{game}: the environment takes {own * 1e6:.1f} µs, and the harness adds", end=" ")
        print(f"{(whole - own) * 1e6:.1f} µs")


def help():
    print(f"--help: {np.median([timed(command, '--help') for _ in range(9)]):.2f} s")


def replay():
    """LargeBuffer at `paper`, past a full replay and a checkpoint of it, with few updates."""
    with tempfile.TemporaryDirectory() as out:
        words = shlex.split("evaluate --agent largebuffer --suite minatar --budget paper --out")
        command(*words, out, "--steps-per-task", "90000", "--set", "update_every=1000")
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    print(f"largebuffer with 500,000 transitions: {peak / 1e3:.0f} MB at most")


def board():
    """Copies of a published entry under other names, one file a run, as evaluate stores them."""
    rows = store.read(published_folder() / "minatar/quick/fame.parquet")
    with tempfile.TemporaryDirectory() as out:
        made = 0
        for runs, repeats in (3000, 3), (30_000, 1):
            entries = runs // len(rows)
            for n, i in itertools.product(range(made, entries), range(len(rows))):
                row = rows.slice(i, 1)
                for name, text in ("agent", f"copy {n}"), ("entry_id", n), ("run_id", f"{n}-{i}"):
                    row = row.set_column(row.column_names.index(name), name, [[str(text)]])
                store.write(row, Path(out, str(n), f"{i}.parquet"))
            made = entries
            words = "leaderboard", "--suite", "minatar", "--results", out
            times = [f"{timed(command, *words):.1f} s" for _ in range(repeats)]
            print(f"a leaderboard of {entries * len(rows):,} runs: {', '.join(times)}")


if __name__ == "__main__":
    measures = {measure.__name__: measure for measure in (step, help, replay, board)}
    for name in sys.argv[1:] or measures:
        measures[name]()
