"""Steps a CPU-second of random play in 64 Craftax worlds: the package alone, and our adapter.

    pip install ".[craftax]"
    python benchmarks/craftax_speed.py

The bare step is the package's, jitted and vmapped. It makes no new worlds, copies nothing to NumPy
and plays on after death, so it is a ceiling that no usable loop reaches.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import crlbench
from crlbench import Array
from crlbench.suites.craftax import game
from crlbench.suites.craftax.env import Craftax
from crlbench.training.environments import Environments

ENVS, ROUNDS = 64, 10
Stepper = Callable[[Array], Any]


def bare() -> Stepper:
    import jax  # after `game`, which configures it

    def one(world: Any, action: Any) -> Any:
        key, now = jax.random.split(world[0])
        observation, state, *rest = game.GAME.step(now, world[1], action, game.RULES)
        return (key, state), observation, rest[:2]

    compiled, batch = jax.jit(jax.vmap(one), donate_argnums=0), game.Worlds()
    batch.start(np.arange(2 * ENVS, dtype=np.uint32).reshape(ENVS, 2))

    def step(actions: Array) -> None:
        batch.worlds, *_ = jax.block_until_ready(compiled(batch.worlds, actions))

    return step


def adapter() -> Stepper:
    env = Craftax(ENVS)
    env.reset(seed=1)
    return env.step


def harness() -> Stepper:
    return Environments(crlbench.load_suite("craftax"), ["classic"] * ENVS, [1] * ENVS).step


def seconds(step: Stepper, count: int, rng: np.random.Generator) -> float:
    start = time.process_time()
    for _ in range(count):
        step(rng.integers(17, size=ENVS, dtype=np.int32))
    return time.process_time() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=500, help="timed steps of each world")
    count, rng = parser.parse_args().steps // ROUNDS, np.random.default_rng(0)
    start = time.process_time()
    steppers = {"bare step": bare(), "adapter": adapter(), "adapter, scored": harness()}
    for step in steppers.values():
        seconds(step, 1, rng)
    print(f"compiling, or loading from the cache: {time.process_time() - start:.0f} s")
    for step in steppers.values():
        seconds(step, 200, rng)  # until episodes end at their usual rate
    # In turns, so that a change in the machine's load falls on all alike.
    taken = np.sum([[seconds(s, count, rng) for s in steppers.values()] for _ in range(ROUNDS)], 0)
    for name, total in zip(steppers, taken, strict=True):
        print(f"{name:16} {ENVS * count * ROUNDS / total:8,.0f} steps/s  {taken[0] / total:5.0%}")
