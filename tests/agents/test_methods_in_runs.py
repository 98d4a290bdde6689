"""A user's method as the harness loads, composes, checks and runs it."""

import itertools
import re
from pathlib import Path
from typing import Annotated

import gymnasium as gym
import own_methods
import pytest
import torch
from learners import SMALL, assert_same_weights, born, feed
from own_methods import Anchor, Own
from torch import nn
from toys import aim_suite, assert_same_tables, cue_suite

import crlbench
from crlbench import RunError, Spec, UsageError
from crlbench.agents import dqn
from crlbench.agents.methods import Method, Reset
from crlbench.agents.methods.composition import on_learner
from crlbench.agents.ppo import PPO
from crlbench.agents.settings import Added
from crlbench.commands.check import lives as checking
from crlbench.core.run import Run
from crlbench.jobs.planning import make_entry
from crlbench.scoring.metrics import own_scores

# A suite for each learner, with settings that learn it.
SUITES = {
    "dqn": (lambda: cue_suite(steps=400), {"anneal_steps": 150, "batch_size": 16}),
    "sac": (aim_suite, {"units": 32, "batch_size": 32, "warm_up_steps": 30, "learning_rate": 5e-3}),
    "ppo": (lambda: cue_suite("planes", 1280, num_envs=4), {"filters": 8, "rollout_length": 32}),
}

pytestmark = pytest.mark.usefixtures("on_one_thread")


@pytest.mark.parametrize("learner", SUITES)
def test_her_own_architecture_learns(learner):
    suite, settings = SUITES[learner]
    results = crlbench.evaluate(Own, suite(), settings=settings)
    assert own_scores(results)["own"].min() > (-0.1 if learner == "sac" else 0.85)


def test_a_strong_anchor_keeps_the_first_task():
    suite, settings = SUITES["sac"]
    drift = [
        crlbench.evaluate(Anchor, suite(100), settings=settings | {"strength": strength}).distances
        for strength in (0, 1000)
    ]
    free, held = (one.filter(kind="cf_w2")["value"].item() for one in drift)
    assert held < 0.01 * free


FILE = """
import torch
from crlbench.agents.methods import Finetune, Method

class Decay(Method):
    def __init__(self, learner, strength=0.0, tau=0.5):
        super().__init__(learner)
        self.strength, self.tau = strength, tau
    def loss(self, batch):
        return self.strength * sum(w.square().sum() for w in self.learner.network.parameters())
    def diagnostics(self):
        return {"decay": self.strength, "tau": self.tau}

class Noise(Finetune):
    def __init__(self, learner, strength=0.0):
        super().__init__(learner)
        self.strength = strength
    def after_update(self):
        for w in self.learner.network.parameters():
            w.add_(torch.randn_like(w), alpha=self.strength)
    def diagnostics(self):
        return {"noise": self.strength}

class Faulty(Method):
    def __init__(self, learner, fault="raise"):
        super().__init__(learner)
        self.fault = fault
    def loss(self, batch):
        outputs = self.learner.network(batch.states)
        if self.fault == "raise":
            return outputs.no_such_thing()
        detached = outputs.sum().detach()
        return {"vector": outputs[:, 0], "float": 1.0, "detached": detached}[self.fault]

class Wide(Method):
    def build(self, network):
        return torch.nn.Sequential(network, torch.nn.LazyLinear(99))
"""
BRIEF = {"dqn": {"batch_size": 8}, "sac": {"batch_size": 8, "warm_up_steps": 8}, "ppo": SMALL[PPO]}


def short(learner):
    Path("hers.py").write_text(FILE)
    return (
        aim_suite(24) if learner == "sac" else cue_suite(steps=24, num_envs=1 + (learner == "ppo"))
    )


@pytest.mark.parametrize("learner", SUITES)
@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("raise", r'hers.py", line 31, in loss.*no_such_thing'),
        ("vector", r'Faulty.loss \(File ".*hers.py", line 28\).*shape \(\d+,\)'),
        ("float", "line 28.*gave a float"),
        ("detached", "line 28.*detached"),
    ],
)
def test_a_bad_hook_fails_its_run_with_her_own_line(learner, fault, said, capsys):
    with pytest.raises(RunError):
        crlbench.evaluate(
            "hers.py:Faulty", short(learner), settings=BRIEF[learner] | {"fault": fault}
        )
    assert re.search(said, capsys.readouterr().err, re.DOTALL)


@pytest.mark.parametrize(
    ("agent", "said"),
    [
        ("packnet+fame", "both decide the policy that is evaluated"),
        ("hers.py:Noise+packnet", "Noise would change the weights that PackNet has frozen"),
        ("reset+reset", "the same method"),
        ("finetune+pt-dqn", "PTDQN is a whole agent"),
        ("random+pqn", "Only methods"),
        ("finetune+nothing", "Unknown agent 'nothing'"),
        ("finetune+fame-wd", "action space must be continuous"),
        ("hers.py:Wide", r"output_size = 3 outputs a state.*\(2, 99\)"),
    ],
)
def test_what_cannot_work_is_refused_before_training(agent, said):
    with pytest.raises(UsageError, match=said):
        crlbench.evaluate(agent, short("dqn"))
    assert not list(Path().rglob("*.parquet"))


def test_composed_methods_are_told_the_most_that_either_needs_and_each_has_its_settings(cli):
    suite = short("sac")
    words = "evaluate", "--suite", suite, "--agent", "hers.py:Decay+hers.py:Noise"
    assert "decay.strength or noise.strength" in cli(*words, "--set", "strength=1", status=2)
    assert "sac.tau or decay.tau" in cli(*words, "--set", "tau=1", status=2)
    given = {"decay.strength": 0.25, "noise.strength": 1e-3, "decay.tau": 7, "sac.tau": 0.5}
    cli(*words, *itertools.chain(*(("--set", f"{key}={x}") for key, x in given.items())))
    results = crlbench.load_results("results")
    assert results.runs["agent", "needs"].row(0) == ("Decay+Noise", "boundaries")
    assert dict(results.diagnostics["name", "value"].rows()) == {
        "decay": 0.25,
        "noise": 1e-3,
        "tau": 7,
    }
    entry = make_entry(
        "hers.py:Decay+multihead", crlbench.load_suite(suite), "quick", {"sac.tau": 1}
    )
    assert (
        entry.needs == "task-id"
        and entry.code.load()(Run(entry, 0, 1).spec(), **entry.settings).tau == 1
    )


@pytest.mark.parametrize("learner", SUITES)
def test_composed_methods_pass_the_check(learner, monkeypatch):
    monkeypatch.setattr(checking, "STEPS", 30)
    settings = BRIEF[learner] | {"decay.strength": 0.1, "noise.strength": 1e-3}
    report = crlbench.check("hers.py:Decay+hers.py:Noise", short(learner), settings=settings)
    assert not report.findings and len(report.passed) == 6


def test_the_check_finds_a_hooks_wrong_signature():
    class Hers(Method):
        def loss(self):
            pass

    assert "loss(self) has the wrong" in crlbench.check(Hers, short("dqn")).findings[0].problem


class Untold(Method):
    def end_task(self):
        pass


class Early(Own):
    def __init__(self, learner):
        super().__init__(learner)
        learner.pull(self, list(learner.network.parameters()), 1.0)


class Held(Reset):
    def __init__(self, learner):
        super().__init__(learner)
        self.net = nn.Sequential(nn.Flatten(), nn.Linear(32, 3))

    def build(self, network):
        return self.net


def test_a_method_that_would_silently_do_nothing_is_refused():
    for method, said in (Untold, "end_task would never be called"), (Early, "would be lost"):
        with pytest.raises(UsageError, match=said):
            crlbench.evaluate(method, short("dqn"))
    agent = on_learner(dqn.DQN, Held)(
        Spec(gym.spaces.MultiBinary((4, 4, 2)), gym.spaces.Discrete(3))
    )
    with pytest.raises(UsageError, match="Make them inside build"):
        agent.begin_task(None)
    with pytest.raises(ValueError, match=r"nn\.ReLU"):
        agent.hidden_layers()


@pytest.mark.parametrize("world", ["compiled dqn", "sac"])
def test_a_gradient_hook_needs_build_and_a_layer_cannot_be_exchanged_without_it(world):
    class Masked(Method):
        def build(self, network):
            for weight in network.parameters():
                weight.register_hook(torch.zeros_like)
            return network

    Masked.build(None, (plain := born(world, Method)).network)
    with pytest.raises(ValueError, match="Register the hook in build"):
        feed(plain)
    assert_same_weights(feed(born(world, Masked)), born(world), atol=0)
    agent = born(world, Method)
    agent.network[-2] = nn.Tanh()
    with pytest.raises(ValueError, match="exchanged only in build"):
        feed(agent)


def test_a_subclass_of_a_reference_agent_is_called_once_a_step():
    class Counting(dqn.Fame):
        calls = 0

        def act(self, observations):
            self.calls += 1
            return super().act(observations)

        def observe(self, step):
            self.calls += 1
            super().observe(step)

    agent = feed(Counting(born("dqn").spec), 10)
    assert (agent.calls, agent.steps) == (20, 10)


def test_classes_are_composed_by_adding_them():
    options = {"suite": short("dqn"), "settings": BRIEF["dqn"], "seeds": [1, 2]}
    added = crlbench.evaluate(Reset + Anchor + Method, jobs=2, **options)
    assert added.runs["agent", "needs"].row(0) == ("Reset+Anchor+Method", "boundaries")
    assert_same_tables(added, crlbench.evaluate(f"reset+{own_methods.__file__}:Anchor", **options))


def test_composed_methods_are_tuned_and_run_on_workers():
    suite, agent = short("dqn"), "reset+hers.py:Decay"
    tuned = crlbench.tune(agent, suite, grid={"strength": [0, 1]}, settings=BRIEF["dqn"], repeats=1)
    assert len(tuned.trials) == 2 and all(trial.score for trial in tuned.trials)
    alone, shared = (
        crlbench.evaluate(agent, suite, settings=tuned.best, seeds=[1, 2], jobs=n, out=f"out{n}")
        for n in (1, 2)
    )
    assert_same_tables(alone, shared)


def test_a_setting_that_is_added_later_makes_no_new_entry_until_it_is_used(monkeypatch):
    def entry(**settings):
        return make_entry("reset", crlbench.load_suite("minatar"), "quick", settings)

    def with_a_setting(self, learner, keep: Annotated[float, Added(0.0)] = 0.0):
        self.learner, self.keep = learner, keep

    before = entry().id
    monkeypatch.setattr(Reset, "__init__", with_a_setting, raising=False)
    assert entry().id == entry(keep=0).id == before != entry(keep=0.5).id
