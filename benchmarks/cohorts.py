"""Check and time the GPU path of the DQN family.

    pip install ".[dev]"
    python benchmarks/cohorts.py

It runs the tests that need a GPU. Then it times the whole loop at MinAtar's published settings, for
cohorts of several sizes, beside the usual eager PyTorch loop on the same device.
"""

import argparse
import copy
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch
from torch import nn

import crlbench
from crlbench.environments import make_env
from crlbench.execution import one_thread
from crlbench.executors import Placement
from crlbench.loop import Life
from crlbench.planning import make_entry
from crlbench.run import Run

SUITE = crlbench.load_suite("minatar")
WARM_UP = 300


def cohort(runs: int, steps: int, device: str) -> float:
    """Steps a second over all the runs, averaged over the three games by time."""
    suite = SUITE.with_sequences("paper", [[game] for game in SUITE.tasks])
    entry = make_entry("reset", suite, "paper", device=device, where=Placement(cohort=runs))
    seconds = 0.0
    for game in range(3):
        life = Life([Run(entry, game, seed) for seed in range(runs)], entry.code.load())
        life.advance(1e9, WARM_UP)
        start = time.perf_counter()
        life.advance(1e9, steps)  # every step waits for the device's action
        seconds += time.perf_counter() - start
    return 3 * runs * steps / seconds


def eager(steps: int, device: str) -> float:
    """One run, as it is usually written: replay on the host, autograd and torch's Adam."""
    seconds, rng = 0.0, np.random.default_rng(0)
    for game in SUITE.tasks:
        layers = nn.Conv2d(7, 32, 3), nn.ReLU(), nn.Flatten(), nn.Linear(2048, 256), nn.ReLU()
        online = nn.Sequential(*layers, nn.Linear(256, 6)).to(device)
        target, adam = copy.deepcopy(online), torch.optim.Adam(online.parameters(), 1e-5)
        env, replay = make_env(SUITE, game), []
        seen = env.reset(seed=0)[0].transpose(2, 0, 1)
        for step in range(WARM_UP + steps):
            if step == WARM_UP:
                start = time.perf_counter()
            with torch.no_grad():
                action = int(online(torch.tensor(seen[None], device=device).float()).argmax())
            action = int(rng.integers(6)) if rng.random() < 0.1 else action
            after, reward, ended, *_ = env.step(action)
            replay.append((seen, action, reward, after.transpose(2, 0, 1), not ended))
            seen = (env.reset()[0] if ended else after).transpose(2, 0, 1)
            batch = zip(*(replay[i] for i in rng.integers(len(replay), size=64)), strict=True)
            s, a, r, s2, alive = (torch.tensor(np.array(x), device=device).float() for x in batch)
            with torch.no_grad():
                y = r + 0.99 * alive * target(s2).amax(1)
            adam.zero_grad()
            (online(s).gather(1, a.long()[:, None])[:, 0] - y).square().mean().backward()
            adam.step()
        seconds += time.perf_counter() - start
    return 3 * steps / seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cuda", help="cpu tries the script, and proves nothing")
    parser.add_argument("--steps", type=int, default=2000, help="timed steps a game")
    parser.add_argument("--runs", type=int, nargs="+", default=[1, 10, 30])
    options = parser.parse_args()
    if options.device != "cpu":
        if not torch.cuda.is_available():
            sys.exit("PyTorch finds no GPU.")
        tests = [sys.executable, "-m", "pytest", "-n0", "-k", "gpu"]
        subprocess.run(tests, cwd=Path(__file__).parent.parent, check=True)
    with one_thread():
        usual = eager(options.steps, options.device)
        print(f"{'eager PyTorch':14} {usual:9,.0f} steps/s")
        for runs in options.runs:
            rate = cohort(runs, options.steps, options.device)
            print(f"cohort of {runs:<4} {rate:9,.0f} steps/s, {rate / usual:5.1f}×")
