"""The speed of a researcher's own code, on one core at the published settings.

    pip install ".[atari,metaworld,benchmarks]"
    python benchmarks/methods.py dqn       # methods on MinAtar, beside eager PyTorch
    python benchmarks/methods.py encoder   # a plain DQN's update, with and without GridEncoder
    python benchmarks/methods.py others    # a method on SAC and PPO, beside Stable-Baselines3

The contenders take turns, so that all meet the same machine. Times are the process's own.
"""

import argparse
import copy
import math
import time
from collections.abc import Callable

import numpy as np
import ppo_speed
import sac_speed
import torch
from torch import nn

import crlbench
from crlbench.agents.methods import Finetune
from crlbench.agents.networks import GridEncoder
from crlbench.core.run import Run
from crlbench.jobs.execution import one_thread
from crlbench.jobs.planning import make_entry
from crlbench.training.building import make_env
from crlbench.training.loop import Life

MINATAR = crlbench.load_suite("minatar")
TURNS = 5
Work = Callable[[int], object]  # takes this many steps


class Anchor(Finetune):
    """The manual's first example, with its loss in force from the first step."""

    def begin_task(self, task):
        super().begin_task(task)
        self.old = [w.detach().clone() for w in self.learner.network.parameters()]

    def loss(self, batch):
        pairs = zip(self.learner.network.parameters(), self.old, strict=True)
        return 0.01 * sum((w - old).square().sum() for w, old in pairs)


class Pull(Finetune):
    """The same, by the ready-made term."""

    def begin_task(self, task):
        super().begin_task(task)
        self.learner.pull(self, list(self.learner.network.parameters()), 0.01)


class Normalised(Finetune):
    """LayerNorm after the dense layer, which puts the whole update under autograd."""

    def build(self, network):
        return nn.Sequential(network[0], nn.LayerNorm(256), *network[1:])


def seconds_a_step(contenders: dict[str, tuple[Work, int]]) -> dict[str, float]:
    taken = {name: [] for name in contenders}
    for _ in range(TURNS):
        for name, (work, steps) in contenders.items():
            start = time.process_time()
            work(steps)
            taken[name].append((time.process_time() - start) / steps)
    return {name: float(np.mean(times)) for name, times in taken.items()}


def living(life: Life) -> Work:
    return lambda steps: life.advance(math.inf, steps)


def on_minatar(agent, game: str) -> Life:
    entry = make_entry(agent, MINATAR.with_sequences("paper", [[game]]), "paper", device="cpu")
    return Life(Run(entry, 0, 1), entry.code.load())


class Planes(nn.Module):
    def forward(self, grids):
        return grids.permute(0, 3, 1, 2).float().contiguous()


class PlainDQN:
    """DQN as it is usually written, in eager PyTorch. `sparse` changes one line."""

    def __init__(self, game: str, sparse: bool = False, fused: bool = False) -> None:
        self.env, self.rng = make_env(MINATAR, game), np.random.default_rng(0)
        dense = Planes(), nn.Conv2d(7, 32, 3), nn.ReLU(), nn.Flatten(), nn.Linear(2048, 256)
        trunk = GridEncoder(self.env.observation_space) if sparse else nn.Sequential(*dense)
        self.q = nn.Sequential(trunk, nn.ReLU(), nn.Linear(256, 6))
        self.target = copy.deepcopy(self.q)
        self.optimiser = torch.optim.Adam(self.q.parameters(), 1e-5, fused=fused or None)
        self.seen, self.replay = self.env.reset(seed=0)[0], []

    def live(self, steps: int, learning: bool = True) -> None:
        for _ in range(steps):
            with torch.no_grad():
                action = int(self.q(torch.from_numpy(self.seen[None])).argmax())
            if not learning or self.rng.random() < 0.1:
                action = int(self.rng.integers(6))
            after, reward, ended, *_ = self.env.step(action)
            self.replay.append((self.seen, action, np.float32(reward), after, ended))
            self.seen = self.env.reset()[0] if ended else after
            if learning:
                self.update(self.batch())

    def batch(self) -> list[torch.Tensor]:
        drawn = (self.replay[i] for i in self.rng.integers(len(self.replay), size=64))
        return [torch.from_numpy(np.array(column)) for column in zip(*drawn, strict=True)]

    def update(self, batch: list[torch.Tensor]) -> None:
        states, actions, rewards, after, ended = batch
        with torch.no_grad():
            targets = rewards + 0.99 * ~ended * self.target(after).amax(1)
        loss = nn.functional.mse_loss(self.q(states).gather(1, actions[:, None])[:, 0], targets)
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()


def report(title: str, by_game: list[dict[str, float]], against: dict[str, str]) -> None:
    print(f"{title:26}", *(f"{game:>15}" for game in [*MINATAR.tasks, "all three", "ratio"]))
    mean = {name: np.mean([game[name] for game in by_game]) for name in by_game[0]}
    for name, seconds in mean.items():
        rates = (f"{1 / x:15,.0f}" for x in [*(game[name] for game in by_game), seconds])
        print(f"{name:26}", *rates, f"{mean[against.get(name, name)] / seconds:15.1f}")


def dqn(after: int) -> None:
    """Each method has first lived `after` steps, since a replay grows more varied."""
    agents = {"finetune": Finetune, "pull": Pull, "loss": Anchor, "build": Normalised}
    by_game = []
    for game in MINATAR.tasks:
        plain = PlainDQN(game)
        plain.live(after, learning=False)
        plain.live(300)
        contenders = {"eager PyTorch": (plain.live, 60)}
        for name, agent in agents.items():
            contenders[name] = living(on_minatar(agent, game)), 200
            contenders[name][0](after)
        by_game.append(seconds_a_step(contenders))
    report("steps a second", by_game, dict.fromkeys(agents, "eager PyTorch"))


def encoder(after: int) -> None:
    def updating(agent: PlainDQN) -> Work:
        agent.live(after, learning=False)
        batches = [agent.batch() for _ in range(100)]
        for batch in batches * 3:
            agent.update(batch)
        return lambda steps: [agent.update(batch) for batch in batches[:steps]]

    names = {
        (False, False): "dense",
        (True, False): "GridEncoder",
        (False, True): "dense, fused Adam",
        (True, True): "GridEncoder, fused Adam",
    }
    by_game = [
        seconds_a_step({name: (updating(PlainDQN(game, *key)), 60) for key, name in names.items()})
        for game in MINATAR.tasks
    ]
    against = {names[True, fused]: names[False, fused] for fused in (False, True)}
    report("updates a second", by_game, against)


def others(_: int) -> None:
    suite = crlbench.load_suite("metaworld").with_sequences("paper", [["window-close"]])
    entry = make_entry(Anchor, suite, "paper", {"warm_up_steps": 300}, device="cpu")
    sac = {name: (make(entry, 1)[0], 60) for name, make in sac_speed.PEERS.items()}
    for work, _ in sac.values():
        work(350)
    life = ppo_speed.life_of(Anchor, crlbench.load_suite("atari-spaceinvaders"), 1, "cpu")
    model = ppo_speed.stable_baselines(life)
    ppo = {
        "crlbench": (living(life), 1024),
        "Stable-Baselines3": (lambda steps: model.learn(steps, reset_num_timesteps=False), 1024),
    }
    for title, contenders in ("SAC on window-close", sac), ("PPO on SpaceInvaders", ppo):
        ours, theirs = (1 / x for x in seconds_a_step(contenders).values())
        print(
            f"{title}: {ours:,.0f} steps/s with the method; Stable-Baselines3 {theirs:,.0f} without"
        )


if __name__ == "__main__":
    measures = {measure.__name__: measure for measure in (dqn, encoder, others)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--after", type=int, default=3000, help="steps before the timed ones")
    options = parser.parse_args()
    with one_thread():
        measures[options.measure](options.after)
