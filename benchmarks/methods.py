"""The speed of a researcher's own code, on one core at the published settings.

    pip install ".[atari,metaworld,benchmarks]"
    python benchmarks/methods.py dqn       # methods on MinAtar, beside eager PyTorch
    python benchmarks/methods.py baselines # the standard baselines at quick, beside Finetune
    python benchmarks/methods.py encoder   # a plain DQN's update, with and without GridEncoder
    python benchmarks/methods.py others    # a method on SAC and PPO, beside Stable-Baselines3

The contenders take turns, so that all meet the same machine. Times are the process's own.
"""

import argparse
import math
import time

import ppo_speed
import sac_speed
from torch import nn
from yardstick import MINATAR, PlainDQN, Work, living, on_minatar, report, seconds_a_step

import crlbench
from crlbench.agents.methods import Finetune
from crlbench.core.run import Run
from crlbench.jobs.execution import one_thread
from crlbench.jobs.planning import make_entry
from crlbench.training.loop import Life

BASELINES = "l2 ewc mas clear clonex l2-init shrink-perturb redo continual-backprop layer-norm"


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
    """LayerNorm after the dense layer, which the kernel has."""

    def build(self, network):
        return nn.Sequential(network[0], nn.LayerNorm(256), *network[1:])


class Smooth(Finetune):
    """Another activation, which puts the whole update under autograd."""

    def build(self, network):
        return nn.Sequential(network[0], nn.GELU(), network[2])


def dqn(after: int) -> None:
    """Each method has first lived `after` steps, since a replay grows more varied."""
    agents = {"finetune": Finetune, "pull": Pull, "loss": Anchor}
    agents |= {"build, LayerNorm": Normalised, "build, GELU": Smooth}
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


def baselines(after: int) -> None:
    """A life's cost, from the steps of its second task and from the boundary before them."""
    suite = crlbench.load_suite("minatar")
    length = suite.budget("quick").steps_per_task
    suite = suite.with_sequences("quick", [["freeway", "space-invaders"]]).with_steps(
        "quick", after
    )
    contenders, boundaries = {}, {}
    for name in ["finetune", *BASELINES.split()]:
        # The preset has a LayerNorm, which that method must be left to add.
        entry = make_entry(name, suite, "quick", {"layer_norm": name != "layer-norm"})
        life = Life(Run(entry, 0, 1), entry.code.load())
        life.advance(math.inf, after - 1)
        start = time.process_time()
        while life.steps <= after:  # through the evaluations and both hooks
            life.advance(math.inf, 1)
        boundaries[name] = time.process_time() - start
        life.advance(math.inf, after // 3)
        contenders[name] = living(life), after // 10
    steps = seconds_a_step(contenders)
    tasks = {name: steps[name] * length + boundaries[name] for name in steps}
    for name, seconds in tasks.items():
        parts = f"{steps[name] * 1e6:5.0f} µs a step, {boundaries[name]:4.1f} s a boundary"
        print(f"{name:20} {parts}: {seconds / tasks['finetune']:.2f} times Finetune")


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
    measures = {measure.__name__: measure for measure in (dqn, baselines, encoder, others)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--after", type=int, default=3000, help="steps before the timed ones")
    options = parser.parse_args()
    with one_thread():
        measures[options.measure](options.after)
