"""How surely the `quick` DQN learns each MinAtar game from scratch, beside holding one action.

    python benchmarks/from_scratch.py

The runs are kept in results/, so a repeated command goes on where it stopped.
"""

import argparse

import numpy as np

import crlbench
from crlbench.scoring.metrics import own_scores

ACTIONS = 6


def scores(agent: str, suite: object, seeds: list[int], **options: object) -> np.ndarray:
    results = crlbench.evaluate(agent, suite, seeds=seeds, quiet=True, **options)
    found = own_scores(results).join(results.runs.select("run_id", "seed"), on="run_id")
    return found.sort("seed")["own"].to_numpy()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--suite", default="minatar")
    parser.add_argument("--seeds", type=int, default=10, help="how many, from 2051 up")
    parser.add_argument("--game", action="append", help="by default, all three")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    suite, seeds = crlbench.load_suite(options.suite), list(range(2051, 2051 + options.seeds))
    for game in options.game or suite.tasks:
        alone = suite.with_sequences("quick", [[game]])
        learned = scores("reset", alone, seeds, jobs=options.jobs)
        held = [
            scores("constant", alone, seeds, settings={"action": action}, steps_per_task=20)
            for action in range(ACTIONS)
        ]
        best = max(held, key=np.mean)
        print(
            f"{game}: mean {learned.mean():.2f}, standard deviation {learned.std(ddof=1):.2f}. "
            f"It beats the best action ({best.mean():.2f}) on {(learned > best).sum()} "
            f"of {len(seeds)} seeds."
        )
