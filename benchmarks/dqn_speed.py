"""Sustained steps a second on MinAtar at the published settings, beside two eager DQNs.

    pip install ".[benchmarks]"
    python benchmarks/dqn_speed.py

All have one thread, the same network, batch 64 and one Adam update a step. Ours slows as its
replay grows more varied, so every step of a long task counts. The others' speed does not change.
"""

import argparse
import cProfile
import math
import pstats
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from yardstick import MINATAR, PlainDQN, Work, living, on_minatar, report, seconds_a_step

from crlbench.jobs.execution import one_thread
from crlbench.jobs.planning import make_entry
from crlbench.training.building import make_env

WARM_UP, TURNS = 100, 12
PARTS = {
    "forward": ("passes", "forward"),
    "backward and Adam": ("passes", "backward"),
    "environment": ("env", "step"),
}


def profile(game: str, after: int) -> None:
    """Where a step's time goes, once the agent has learned for a while."""
    life, profiler = on_minatar("reset", game), cProfile.Profile()
    life.advance(math.inf, after)
    profiler.runcall(life.advance, math.inf, 1000)
    calls = pstats.Stats(profiler).stats.items()
    spent = {(Path(file).stem, name): times[3] for (file, _, name), times in calls}
    shares = {part: spent[call] / spent["loop", "advance"] for part, call in PARTS.items()}
    shares["the rest"] = 1 - sum(shares.values())
    print(f"{game}:", ", ".join(f"{part} {share:.0%}" for part, share in shares.items()))


class Trunk(BaseFeaturesExtractor):
    def __init__(self, space: gym.Space) -> None:
        super().__init__(space, features_dim=256)
        self.conv, self.dense = torch.nn.Conv2d(7, 32, 3), torch.nn.Linear(2048, 256)

    def forward(self, planes: torch.Tensor) -> torch.Tensor:
        return self.dense(self.conv(planes).relu().flatten(1)).relu()


def stable_baselines(game: str, device: str) -> Work:
    env = gym.wrappers.TransformObservation(
        make_env(MINATAR, game),
        lambda grid: np.moveaxis(grid, -1, 0).astype(np.float32),
        gym.spaces.Box(0, 1, (7, 10, 10)),
    )
    settings = make_entry("reset", MINATAR, "paper").settings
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
    )
    return lambda steps: model.learn(steps, reset_num_timesteps=False)


def race(game: str, steps: int, device: str) -> dict[str, float]:
    contenders = {
        "crlbench": (living(on_minatar("reset", game, device)), steps // TURNS),
        "eager PyTorch": (PlainDQN(game).live, 30),
        "Stable-Baselines3": (stable_baselines(game, device), 30),
    }
    for work, _ in contenders.values():
        work(WARM_UP)
    return seconds_a_step(contenders, TURNS)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=12_000, help="of each game")
    parser.add_argument("--device", default="cpu", help="of ours and Stable-Baselines3")
    parser.add_argument("--profile", action="store_true", help="ours alone, after those steps")
    options = parser.parse_args()
    with one_thread():
        if options.profile:
            for game in MINATAR.tasks:
                profile(game, options.steps)
        else:
            by_game = [race(game, options.steps, options.device) for game in MINATAR.tasks]
            report("steps a second", by_game, dict.fromkeys(by_game[0], "eager PyTorch"))
