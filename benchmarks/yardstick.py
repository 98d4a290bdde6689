"""DQN in eager PyTorch, and timing in turns beside it, so that all meet the same machine."""

import copy
import math
import time
from collections.abc import Callable

import numpy as np
import torch
from torch import nn

import crlbench
from crlbench.agents.networks import GridEncoder
from crlbench.core.run import Run
from crlbench.jobs.planning import make_entry
from crlbench.training.building import make_env
from crlbench.training.loop import Life

MINATAR = crlbench.load_suite("minatar")
Work = Callable[[int], object]  # takes this many steps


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


def seconds_a_step(contenders: dict[str, tuple[Work, int]], turns: int = 5) -> dict[str, float]:
    taken = {name: [] for name in contenders}
    for _ in range(turns):
        for name, (work, steps) in contenders.items():
            start = time.process_time()
            work(steps)
            taken[name].append((time.process_time() - start) / steps)
    return {name: float(np.mean(times)) for name, times in taken.items()}


def living(life: Life) -> Work:
    return lambda steps: life.advance(math.inf, steps)


def on_minatar(agent, game: str, device: str = "cpu") -> Life:
    entry = make_entry(agent, MINATAR.with_sequences("paper", [[game]]), "paper", device=device)
    return Life(Run(entry, 0, 1), entry.code.load())


def report(title: str, by_game: list[dict[str, float]], against: dict[str, str]) -> None:
    print(f"{title:26}", *(f"{game:>15}" for game in [*MINATAR.tasks, "all three", "ratio"]))
    mean = {name: np.mean([game[name] for game in by_game]) for name in by_game[0]}
    for name, seconds in mean.items():
        rates = (f"{1 / x:15,.0f}" for x in [*(game[name] for game in by_game), seconds])
        print(f"{name:26}", *rates, f"{mean[against.get(name, name)] / seconds:15.1f}")
