"""Microseconds for the memory to tokenise, hash, put, get and update one Craftax observation.

    pip install ".[craftax]"
    python benchmarks/minhash_speed.py

The memory has the published sizes, and is timed with every slot full, as it is for most of a run.
"""

import argparse
import time

import numpy as np

from crlbench import Array
from crlbench.agents.minhash import Craftax, Memory
from crlbench.suites.craftax import env


def random_play(steps: int, rng: np.random.Generator) -> Array:
    game = env.Craftax(64)
    game.reset(seed=1)
    return np.concatenate([game.step(rng.integers(17, size=64))[0] for _ in range(steps // 64)])


def microseconds(observations: Array, batch: int, rng: np.random.Generator) -> float:
    memory, tokenise = Memory(17), Craftax()
    size = memory.nbytes
    memory.put(memory.keys(np.arange(1, 4 * memory.tags[0].size)[:, None]))
    actions, errors = rng.integers(17, size=batch), rng.normal(size=batch)

    def use(seen: Array) -> None:
        keys = memory.keys(tokenise(seen))
        memory.put(keys)
        memory.get(keys)
        memory.update(keys, actions, errors)

    first, *batches = observations.reshape(-1, batch, observations.shape[1])
    use(first)  # compiles
    start = time.process_time()
    for seen in batches:
        use(seen)
    seconds = time.process_time() - start
    assert memory.nbytes == size and memory.filled.min() == 32
    return 1e6 * seconds / (batch * len(batches))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=20_000, help="observations of random play")
    rng = np.random.default_rng(0)
    observations = random_play(parser.parse_args().steps, rng)
    for batch in (1, 64):
        print(f"batches of {batch:2}: {microseconds(observations, batch, rng):.1f} µs each")
    print(f"size, before and after: {Memory(17).nbytes:,} bytes")
