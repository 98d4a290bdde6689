"""Run FAME at the published length on each game twice running, for docs/reproduction.md."""

from pathlib import Path

import crlbench

SUITE = crlbench.load_suite("minatar@1")

if __name__ == "__main__":
    twice = SUITE.with_sequences("paper", [[game, game] for game in SUITE.tasks])
    out = Path(__file__).parent / "repeats"
    crlbench.evaluate("fame", twice, budget="paper", sequences=range(3), out=out)
