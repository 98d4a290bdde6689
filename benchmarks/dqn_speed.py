"""Whole-loop steps a second on MinAtar at the published settings, beside Stable-Baselines3.

    pip install ".[benchmarks]"
    python benchmarks/dqn_speed.py

Both have one thread, the same network, batch 64 and one Adam update a step.
"""

import argparse
import cProfile
import math
import pstats
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

import crlbench
from crlbench.core.run import Run
from crlbench.jobs.execution import one_thread
from crlbench.jobs.planning import make_entry
from crlbench.training.building import make_env
from crlbench.training.loop import Life

SUITE = crlbench.load_suite("minatar")
WARM_UP = 300
PARTS = {
    "forward": ("kernel", "forward"),
    "backward and Adam": ("kernel", "backward"),
    "environment": ("env", "step"),
}


def warmed_up(game: str, steps: int, device: str) -> Life:
    alone = SUITE.model_copy(update={"sequences": [[game]], "default_sequence": 0})
    entry = make_entry("reset", alone, "paper", device=device)
    life = Life(Run(entry, 0, 1), entry.code.load())
    life.advance(math.inf, steps)
    return life


def ours(game: str, steps: int, device: str) -> float:
    """Seconds for `steps` steps of the real loop: environment, acting, replay and learning."""
    life = warmed_up(game, WARM_UP, device)
    first, start = life.steps, time.perf_counter()
    while life.steps < first + steps:
        life.advance(0.05)
    return (time.perf_counter() - start) * steps / (life.steps - first)


def profile(game: str, after: int, steps: int) -> None:
    """Where a step's time goes, once the agent has learned for a while."""
    life, profiler = warmed_up(game, after, "cpu"), cProfile.Profile()
    start = time.perf_counter()
    life.advance(math.inf, steps)
    rate = steps / (time.perf_counter() - start)
    profiler.runcall(life.advance, math.inf, steps)
    calls = pstats.Stats(profiler).stats.items()
    spent = {(Path(file).stem, name): times[3] for (file, _, name), times in calls}
    shares = {part: spent[call] / spent["loop", "advance"] for part, call in PARTS.items()}
    shares["the rest"] = 1 - sum(shares.values())
    print(f"{game}: {rate:,.0f} steps/s;", ", ".join(f"{k} {v:.0%}" for k, v in shares.items()))


class Trunk(BaseFeaturesExtractor):
    def __init__(self, space: gym.Space) -> None:
        super().__init__(space, features_dim=256)
        self.conv, self.dense = torch.nn.Conv2d(7, 32, 3), torch.nn.Linear(2048, 256)

    def forward(self, planes: torch.Tensor) -> torch.Tensor:
        return self.dense(self.conv(planes).relu().flatten(1)).relu()


def stable_baselines(game: str, steps: int, device: str) -> float:
    env = gym.wrappers.TransformObservation(
        make_env(SUITE, game),
        lambda grid: np.moveaxis(grid, -1, 0).astype(np.float32),
        gym.spaces.Box(0, 1, (7, 10, 10)),
    )
    settings = make_entry("reset", SUITE, "paper").settings
    model = DQN(
        "MlpPolicy",
        env,
        learning_rate=settings["learning_rate"],
        buffer_size=settings["replay_size"],
        batch_size=settings["batch_size"],
        learning_starts=settings["batch_size"],
        train_freq=settings["update_every"],
        target_update_interval=settings["target_every"],
        exploration_initial_eps=settings["epsilon"],
        exploration_final_eps=settings["epsilon"],
        policy_kwargs={"features_extractor_class": Trunk, "net_arch": []},
        device=device,
        seed=1,
    ).learn(WARM_UP)
    start = time.perf_counter()
    model.learn(steps, reset_num_timesteps=False)
    return time.perf_counter() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=3000, help="timed steps a game")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--profile", type=int, metavar="N", help="ours alone, after N steps")
    options = parser.parse_args()
    if options.profile:
        with one_thread():
            for game in SUITE.tasks:
                profile(game, options.profile, options.steps)
        parser.exit()
    print(f"{'steps/s':18}", *(f"{game:>15}" for game in [*SUITE.tasks, "all three"]))
    with one_thread():
        for name, measure in ("crlbench", ours), ("Stable-Baselines3", stable_baselines):
            seconds = [measure(game, options.steps, options.device) for game in SUITE.tasks]
            rates = [options.steps / taken for taken in [*seconds, np.mean(seconds)]]
            print(f"{name:18}", *(f"{rate:15,.0f}" for rate in rates))
