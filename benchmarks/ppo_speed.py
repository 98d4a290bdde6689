"""PPO beside Stable-Baselines3's at equal settings, and the memory that FAME needs on Atari.

    pip install ".[atari,benchmarks]"
    python benchmarks/ppo_speed.py speed      # whole-loop steps a second
    python benchmarks/ppo_speed.py learning   # steps to solve CartPole
    python benchmarks/ppo_speed.py memory     # a `paper` FAME run, with its buffer full

Both have one thread, float32, the same environments and the same networks.
"""

import argparse
import gc
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

import crlbench
from crlbench.agents.methods import META
from crlbench.core.run import Run
from crlbench.jobs.checkpoint import Checkpoint
from crlbench.jobs.execution import one_thread
from crlbench.jobs.planning import make_entry
from crlbench.training.building import make_env
from crlbench.training.loop import Life

CARTPOLE = """
name = "cartpole-v1"
version = 1
sequences = [["pole"]]
tasks.pole.env = "CartPole-v1"
budgets.paper = { steps_per_task = 40_960, num_envs = 8 }
"""
SOLVED, WINDOW = 195, 20  # a mean return over this many training episodes


def life_of(agent: str, suite, seed: int, device: str, **settings) -> Life:
    entry = make_entry(agent, suite, "paper", settings, device=device)
    return Life(Run(entry, 0, seed), entry.code.load())


def stable_baselines(life: Life):
    """Its PPO, with the settings and the environments of this life."""
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env

    run, agent = life.run, life.agent
    envs = make_vec_env(lambda: make_env(life.suite, run.tasks[0]), agent.spec.num_envs, run.seed)
    rollout = agent.rollout_steps / agent.spec.steps_per_task  # its clock reads one rollout later
    return PPO(
        "CnnPolicy" if agent.architecture.strides else "MlpPolicy",
        envs,
        learning_rate=lambda left: agent.learning_rate * (left + rollout),
        n_steps=agent.rollout_length,
        batch_size=agent.rollout_steps // agent.minibatches,
        n_epochs=agent.epochs,
        clip_range=agent.clip,
        clip_range_vf=agent.value_clip,
        ent_coef=agent.entropy_weight,
        vf_coef=agent.value_weight / 2,  # its value loss has no ½
        device=agent.spec.device,
        seed=run.seed,
    )


def speed(cartpole: Path, device: str) -> None:
    """Turn and turn about, so that both meet the same load. The first turn is a warm-up."""
    print(f"{'steps/s':20} {'crlbench':>10} {'SB3':>10} {'ratio':>6}")
    cases = ("atari-spaceinvaders", 1024), ("atari-freeway", 1024), (cartpole, 4096)
    for source, steps in cases:
        life = life_of("reset", crlbench.load_suite(source), 1, device)
        model, seconds = stable_baselines(life), []
        for turn in range(1, 4):
            start = time.perf_counter()
            while life.steps < turn * steps:
                life.advance(0)
            middle = time.perf_counter()
            model.learn(steps, reset_num_timesteps=False)
            seconds.append((middle - start, time.perf_counter() - middle))
        ours, theirs = steps / np.mean(seconds[1:], axis=0)
        print(f"{life.suite.name:20} {ours:10,.0f} {theirs:10,.0f} {ours / theirs:6.2f}")


def learning(cartpole: Path, device: str, seeds: int = 8) -> None:
    def solved(returns: list[float]) -> bool:
        return len(returns) >= WINDOW and np.mean(returns[-WINDOW:]) >= SOLVED

    def ours(life: Life) -> int:
        returns = []
        life.recorder.episode = lambda position, episode: returns.append(episode.score)
        while not solved(returns) and life.steps < life.budget.length:
            life.advance(0)
        return life.steps

    def theirs(life: Life) -> int:
        model = stable_baselines(life)

        def going(*_) -> bool:
            return not solved([episode["r"] for episode in model.ep_info_buffer])

        return model.learn(life.budget.length, going).num_timesteps

    print(f"Steps until the last {WINDOW} episodes average {SOLVED}, on seeds 1 to {seeds}")
    suite = crlbench.load_suite(cartpole)
    for name, measure in ("crlbench", ours), ("SB3", theirs):
        steps = [measure(life_of("reset", suite, seed + 1, device)) for seed in range(seeds)]
        print(f"{name:10} median {np.median(steps):7,.0f}  ", *sorted(steps))


def memory(cartpole: Path, device: str) -> None:
    """Fill the buffer with made-up frames, then learn from a real rollout while cloning."""

    def peak(stage: str) -> None:
        used = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024  # as Linux counts it
        print(f"{stage:32} {used / 1e9:.2f} GB")

    life = life_of("fame", crlbench.load_suite("atari-spaceinvaders"), 1, device, epochs=1)
    agent, (fame,), rng = life.agent, life.agent.methods, np.random.default_rng(0)
    life.advance(0)
    fame.meta_passes = 0
    for _ in range(10):
        for step in range(fame.recent.capacity):
            frames = np.frombuffer(rng.bytes(8 * 84 * 84), np.uint8).reshape(8, 1, 84, 84)
            if step % 100 == 0:  # a new game
                stack = frames.repeat(4, 1)
            stack = np.concatenate([stack[:, 1:], frames], 1)
            fame.recent.add(agent.storage.keep(stack), np.zeros(8, int))
        agent.end_task()
    agent.begin_task(None)
    fame.probe = None
    fame.warm_up(META)
    while not agent.updates:
        life.advance(0)
    peak(f"learning, with {len(fame.store):,} pairs")
    checkpoint = Checkpoint(life.run, cartpole.parent)
    checkpoint.save(life, between_tasks=False)
    peak("while saving a checkpoint")
    del life, agent, fame
    gc.collect()
    assert checkpoint.load(print)
    peak("while loading it")


if __name__ == "__main__":
    measures = {measure.__name__: measure for measure in (speed, learning, memory)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("measure", choices=measures, nargs="?", default="speed")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder, one_thread():
        (path := Path(folder) / "cartpole.toml").write_text(CARTPOLE)
        measures[options.measure](path, options.device)
