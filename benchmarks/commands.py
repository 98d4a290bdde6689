"""Wall seconds of each command, on a small input and on a large one.

python benchmarks/commands.py
"""

import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

EXAMPLE = Path(__file__).resolve().parents[1] / "examples" / "paper.toml"
SMALL, LARGE = "--suite grid-control", "--suite minatar"
COMMANDS = [
    "--help",
    "list",
    "list --agent fame",
    "list --suite minatar-long",
    "new-agent Mine",
    "check --agent mine.py:Mine",
    f"evaluate --agent ptq {SMALL} --keep",
    f"evaluate --agent ptq {SMALL}",  # which finds its run already made
    f"evaluate --agent fame {LARGE} --budget smoke",
    "evaluate --agent random --suite minatar-long",
    "status",
    "prune",
    f"leaderboard {SMALL}",
    f"leaderboard {LARGE}",
    f"leaderboard {LARGE} --format latex",
    f"compare fame reset {LARGE}",
    f"compare fame {LARGE}",
    f"plot curves {SMALL} --out small.png",
    f"plot curves {LARGE} --out large.png",
    f"run {shlex.quote(str(EXAMPLE))} --dry-run --out results",
    "site --out site",
]

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for command in COMMANDS:
            words, start = shlex.split(command), time.perf_counter()
            program = sys.executable, "-m", "crlbench"
            subprocess.run([*program, *words], cwd=folder, check=True, capture_output=True)
            print(f"{time.perf_counter() - start:5.1f} s  {command}", flush=True)
