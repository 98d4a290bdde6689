"""What an environment draws at random never depends on what the agent draws, or the reverse."""

import pickle
import random

import cloudpickle
import numpy as np
import pytest
import torch
from foreign import BOTH, Toy, scores, suite_of, toy
from gymnasium import spaces
from toys import Fixed, live, write_suite

import crlbench
from crlbench.core.run import Run
from crlbench.jobs.planning import make_entry
from crlbench.training.environments import Environments, habits_of

DRAWS = {
    "numpy": lambda: np.random.normal(),
    "python": lambda: random.gauss(),
    "torch": lambda: torch.randn(1).item(),
}


def drawing(kind):
    class Drawing(Fixed):
        drawn = []

        def act(self, observations):
            self.drawn.append(DRAWS[kind]())
            return super().act(observations)

    return Drawing


@BOTH
@pytest.mark.parametrize("kind", DRAWS)
def test_an_environment_and_an_agent_do_not_share_the_global_generators(kind, vectorised):
    def run(agent, env):
        return crlbench.evaluate(agent, suite_of(env, vectorised), out=f"{id(agent)}")

    noisy, first, second = toy(pay=lambda self, action: DRAWS[kind]()), drawing(kind), drawing(kind)
    still, busy = run(Fixed, noisy), run(first, noisy)
    for table in "curves", "evaluations":
        assert getattr(still, table)["score"].equals(getattr(busy, table)["score"])
    assert still.evaluations["score"].n_unique() == 3
    run(second, Toy)
    assert first.drawn == second.drawn != []


def late_prize():
    return np.random.normal()


@pytest.mark.parametrize("pickles", [False, True])
def test_a_draw_that_comes_late_is_kept_apart_too_and_resumes_exactly(pickles):
    class Late(Toy):
        length = 0

        def pay(self, action):
            return late_prize() if self.t > 90 else 0.0

    suite = crlbench.load_suite(suite_of(Late, pickles=pickles))
    make_entry(Fixed, suite, "quick")
    assert habits_of(suite, ["a"]).draws == {"numpy"}
    envs, action = Environments(suite, ["a"], [1]), np.zeros(1, int)
    for _ in range(95):
        envs.step(action)
    copy = pickle.loads(cloudpickle.dumps(envs))
    assert all(copy.step(action)[0].rewards == envs.step(action)[0].rewards != 0 for _ in range(5))


def test_an_environment_that_draws_from_its_own_generator_pays_nothing():
    suite = crlbench.load_suite(write_suite(noise=1.0))
    make_entry(Fixed, suite, "quick")
    assert Environments(suite, ["a"], [1]).generators.states == {}


def test_an_environment_that_samples_its_own_space_repeats():
    def build(self):
        self.action_space = spaces.Discrete(100)

    path = suite_of(toy(__init__=build, pay=lambda self, action: self.action_space.sample()))
    assert scores(live(Fixed, path)) == scores(live(Fixed, path))


def test_each_run_has_its_own_seeded_spaces():
    entry = make_entry(Fixed, crlbench.load_suite(write_suite()), "quick")
    specs = [Run(entry, 0, seed).spec() for seed in (1, 1, 2)]
    for kind in "action_space", "observation_space":
        a, b, c = (repr([getattr(spec, kind).sample() for _ in range(20)]) for spec in specs)
        assert a == b != c
