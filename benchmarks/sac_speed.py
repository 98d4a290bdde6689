"""SAC beside Stable-Baselines3, with one thread and the same settings.

pip install ".[metaworld,benchmarks]"
python benchmarks/sac_speed.py speed      # whole-loop steps a second at FAME's settings
python benchmarks/sac_speed.py pendulum   # steps until Pendulum is solved
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3 import SAC

import crlbench
from crlbench.core.run import Entry, Run
from crlbench.jobs.execution import one_thread
from crlbench.jobs.planning import make_entry
from crlbench.training.building import make_env
from crlbench.training.loop import Life

PENDULUM = """
name = "pendulum"
version = 1
actions = "continuous"
sequences = [["swing"]]
tasks.swing.env = "Pendulum-v1"
budgets.paper.steps_per_task = 40_000
"""
ROUNDS = 5
SOLVED = -250  # the mean return of ten episodes; random play scores about −1,200
Learner = tuple[Callable[[int], object], Callable[[np.ndarray], np.ndarray]]  # learn, and act


def ours(entry: Entry, seed: int) -> Learner:
    life = Life(Run(entry, 0, seed), entry.code.load())
    return lambda steps: life.advance(1e9, steps), lambda seen: life.agent.policy(None)(seen, None)


def stable_baselines(entry: Entry, seed: int) -> Learner:
    settings: dict[str, Any] = entry.settings
    env = make_env(entry.suite, Run(entry, 0, seed).tasks[0])
    model = SAC(
        "MlpPolicy",
        gym.wrappers.TransformReward(env, lambda reward: settings["reward_scale"] * reward),
        learning_rate=settings["learning_rate"],
        buffer_size=100_000,
        learning_starts=settings["warm_up_steps"],
        batch_size=settings["batch_size"],
        tau=settings["tau"],
        ent_coef=f"auto_{settings['initial_alpha']}",
        policy_kwargs={"net_arch": [settings["units"]] * settings["layers"]},
        device=entry.public.device,
        seed=seed,
    )
    return (
        lambda steps: model.learn(steps, reset_num_timesteps=False),
        lambda seen: model.predict(seen, deterministic=True)[0],
    )


PEERS = {"crlbench": ours, "Stable-Baselines3": stable_baselines}


def speed(steps: int, device: str) -> None:
    suite = crlbench.load_suite("metaworld").with_sequences("paper", [["window-close"]])
    entry = make_entry("reset", suite, "paper", {"warm_up_steps": 300}, device=device)
    learners = {name: make(entry, 1)[0] for name, make in PEERS.items()}
    seconds: dict[str, list[float]] = {name: [] for name in PEERS}
    for learn in learners.values():
        learn(350)
    for _ in range(ROUNDS):  # in turns, so that both meet the same machine
        for name, learn in learners.items():
            start = time.process_time() if device == "cpu" else time.perf_counter()
            learn(steps)
            end = time.process_time() if device == "cpu" else time.perf_counter()
            seconds[name].append(end - start)
    for name, taken in seconds.items():
        print(f"{name:18} {steps / np.median(taken):6,.0f} steps/s")


def pendulum(seeds: int, device: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "pendulum.toml")).write_text(PENDULUM)
        suite = crlbench.load_suite(path)
    entry = make_entry("reset", suite, "paper", {"units": 64, "batch_size": 128}, device=device)
    envs = gym.make_vec("Pendulum-v1", 10, "sync")

    def score(act: Callable[[np.ndarray], np.ndarray]) -> float:
        seen, total = envs.reset(seed=0)[0], 0.0
        for _ in range(200):
            seen, rewards, *_ = envs.step(act(seen))
            total += rewards.mean()
        return total

    for name, make in PEERS.items():
        needed = []
        for seed in range(1, seeds + 1):
            (learn, act), steps = make(entry, seed), 0
            while steps < 20_000 and score(act) < SOLVED:
                learn(400)
                steps += 400
            needed.append(steps)
        print(f"{name:18} {np.mean(needed):6,.0f} steps on average: {needed}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=["speed", "pendulum"])
    parser.add_argument("--steps", type=int, default=200, help="timed steps a round")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    with one_thread():
        if options.what == "speed":
            speed(options.steps, options.device)
        else:
            pendulum(options.seeds, options.device)
