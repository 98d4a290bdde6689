import copy
import dataclasses
import math
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch
from torch.distributions import Normal, TanhTransform, TransformedDistribution
from toys import aim_suite, live, write_suite

import crlbench
from crlbench import Spec, Step, UsageError
from crlbench.agents.sac import SAC, Average, FameKL, FameWD, Finetune, PackNet, perceptron
from crlbench.agents.sac.actor import Gaussian
from crlbench.commands.check import lives as checking

BOX = gym.spaces.Box
SPEC = Spec(BOX(-9, 9, (5,)), BOX(-1, 1, (2,)), discount=0.9, steps_per_task=100, num_tasks=3)
SMALL = {"units": 32, "batch_size": 32, "warm_up_steps": 30}
FAME = SMALL | {"probe_steps": 10, "meta_updates": 150, "meta_batch_size": 32, "kept_steps": 100}


class Oracle:
    """The specification's losses, left to autograd and torch's own distributions and Adam."""

    def __init__(self, agent):
        def leaves(network):
            return [
                torch.tensor(x, dtype=float, requires_grad=True) for x in network.named().values()
            ]

        self.actor, self.critics, self.target, (self.log_alpha,) = map(
            leaves, (agent.online, agent.critics, agent.target, agent.temperature)
        )
        parts = self.critics, self.actor, [self.log_alpha]
        self.optimisers = [torch.optim.Adam(part, agent.learning_rate) for part in parts]

    def network(self, weights, x):
        for w, b in zip(weights[:-2:2], weights[1:-2:2], strict=True):
            x = (x @ w + b).relu()
        return x @ weights[-2] + weights[-1]

    def sample(self, states, noise):
        mean, z = self.network(self.actor, states)[0].chunk(2, -1)
        sigma, tanh = (-5 + 3.5 * (z.tanh() + 1)).exp(), TanhTransform(cache_size=1)
        actions = tanh(mean + sigma * noise)
        pi = TransformedDistribution(Normal(mean, sigma), tanh)
        return actions, pi.log_prob(actions).sum(-1, keepdim=True)

    def q(self, weights, states, actions):
        return self.network(weights, torch.cat([states, actions], -1))

    def descend(self, which, loss):
        self.optimisers[which].zero_grad()
        loss.backward()
        self.optimisers[which].step()

    def value(self, states, noise):
        actions, log_pi = self.sample(states, noise)
        return (
            self.q(self.target, states, actions).amin(0) - self.log_alpha.exp() * log_pi
        ).detach()

    def update(self, states, actions, rewards, after, discounts, noise):
        y = rewards + discounts * self.value(after, noise[1])
        q1, q2 = self.q(self.critics, states, actions)
        self.descend(0, ((q1 - y).square().mean() + (q2 - y).square().mean()) / 2)
        new, log_pi = self.sample(states, noise[0])
        alpha = self.log_alpha.exp()
        self.descend(
            1, (alpha.detach() * log_pi - self.q(self.critics, states, new).amin(0)).mean()
        )
        self.descend(2, (alpha * (2 - log_pi.detach())).mean())
        for old, new in zip(self.target, self.critics, strict=True):
            old.data.lerp_(new.data, 0.005)


def batch(rng, size=64, draws=2):
    shapes = (size, 5), (size, 2), (size, 1), (size, 5), (size, 1), (draws, size, 2)
    arrays = [rng.normal(size=shape).astype(np.float32) for shape in shapes]
    arrays[4] = (0.9 * (arrays[4] > -1)).astype(np.float32)
    return arrays


def update(agent, states, actions, rewards, after, discounts, noise):
    agent.update(noise, states, actions, rewards[:, 0], after, discounts[:, 0] == 0)


def doubles(arrays):
    return [torch.tensor(array, dtype=float) for array in arrays]


def assert_matches_the_oracle(agent, updates):
    oracle, rng = Oracle(agent), np.random.default_rng(0)
    for _ in range(updates):
        arrays = batch(rng)
        update(agent, *arrays)
        oracle.update(*doubles(arrays))
    ours = agent.online, agent.critics, agent.target, agent.temperature
    theirs = oracle.actor, oracle.critics, oracle.target, [oracle.log_alpha]
    for network, expected in zip(ours, theirs, strict=True):
        for found, wanted in zip(network.named().values(), expected, strict=True):
            np.testing.assert_allclose(found, wanted.detach(), atol=2e-5)


@pytest.mark.parametrize("large", [1, math.inf], ids=["onednn", "mkl"])
def test_ten_updates_match_autograd(large, monkeypatch):
    monkeypatch.setattr(perceptron, "LARGE", large)
    assert_matches_the_oracle(SAC(SPEC, units=24, layers=3), 10)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_updates_as_a_graph_on_a_gpu_match_autograd():
    assert_matches_the_oracle(SAC(dataclasses.replace(SPEC, device="cuda"), units=24), 10)


def test_the_published_networks_have_the_published_sizes():
    agent = SAC(Spec(BOX(-9, 9, (39,)), BOX(-1, 1, (4,))), units=256)
    assert (agent.online.count, agent.critics.count) == (78_088, 2 * 77_313)
    first = agent.online.named()["0.weight"][0]
    np.testing.assert_allclose(first @ first.T, np.eye(39), atol=1e-5)


def test_an_update_leaves_denormals_to_the_environment():
    update(SAC(SPEC, units=8), *batch(np.random.default_rng(0)))
    assert np.float32(1e-38) / np.float32(100) > 0


def feed(agent, steps, task=0, terminated=False):
    rng = np.random.default_rng(task)
    for _ in range(steps):
        before, after = rng.normal(size=(2, 1, 5)).astype(np.float32)
        actions, ends = agent.act(before), np.array([[terminated], [not terminated]])
        agent.observe(Step(before, actions, (1 - 2 * task) * actions[:, 0], after, *ends))


def test_it_bootstraps_through_a_truncation_and_not_a_termination():
    agent = SAC(SPEC, **SMALL)
    feed(agent, 1)
    feed(agent, 1, terminated=True)
    assert agent.replay.in_order()[-1].tolist() == [False, True]  # the oracle checks their use


def test_finetunes_alpha_still_adapts_in_task_two():
    agent, alphas = Finetune(SPEC, **SMALL), []
    for task in range(2):
        agent.begin_task(None)
        alphas.append(agent.temperature.weights()[0])
        feed(agent, 40, task)
        alphas.append(agent.temperature.weights()[0])
    assert alphas[0] != alphas[1] == alphas[2] != alphas[3] and agent.updates == 2 * 11


def test_average_takes_the_mean_of_each_agents_own_soft_value():
    agent = Average(SPEC, **SMALL)
    agent.begin_task(None)
    feed(agent, 60)
    old = Oracle(agent)
    agent.begin_task(None)
    feed(agent, 40, task=1)
    *_, after, _, noise = batch(np.random.default_rng(0))
    values = [
        one.value(*doubles([after, e])) for one, e in zip([Oracle(agent), old], noise, strict=True)
    ]
    found = agent.next_values(torch.tensor(after), torch.tensor(noise))
    np.testing.assert_allclose(found, sum(values) / 2, atol=1e-4)


def test_packnet_keeps_old_outputs_bit_identical_and_shares_do_not_overlap():
    agent, states, kept = PackNet(SPEC, **SMALL), batch(np.random.default_rng(0))[0], []
    for task in range(3):
        agent.begin_task(task)
        feed(agent, 100, task)
        kept.append(agent.policy(task).action_distribution(states))
    for task in range(3):
        np.testing.assert_array_equal(agent.policy(task).action_distribution(states), kept[task])
    owners = agent.methods[0].owner[agent.online.parts["1.weight"]]
    assert [(owners == task).sum() for task in range(3)] == [32 * 32 // 3] * 3
    assert not np.array_equal(kept[0], kept[1])


ONE_STATE = np.ones((50, 5), np.float32)


def integrate(agent, actions, updates=800):
    (fame,) = agent.methods
    batches = fame.keep(ONE_STATE, np.broadcast_to(actions, (50, 2)))
    for update in range(updates):
        fame.update_meta(np.array(1e-2 * (1 - update / updates)), *next(batches))
    return np.array(agent.interface.gaussian(fame.meta, ONE_STATE[:1]))


def test_the_kl_loss_is_least_at_the_mean_and_deviation_of_u():
    u = np.random.default_rng(0).normal([0.5, -1], [0.2, 0.6], (50, 2))
    found = integrate(FameKL(SPEC, **FAME | {"meta_batch_size": 256}), np.tanh(u))
    np.testing.assert_allclose(found, [[u.mean(0)], [u.std(0)]], atol=0.02)


def test_the_kl_loss_is_finite_at_the_bounds():
    """At μ = 0 and σ = 1, its gradient by μ is −u."""
    outputs, found = torch.tensor([[0, 0, *[math.atanh(1.5 / 3.5)] * 2]]), []
    actor = SimpleNamespace(forward=lambda _: outputs, descend=lambda g, _: found.append(g))
    SAC(SPEC, **SMALL).imitate(actor, torch.zeros(1, 5), torch.tensor([[1.0, -1.0]]), 0.1)
    u = math.atanh(1 - 1e-6)
    assert found[0].isfinite().all() and found[0][0, :2].tolist() == pytest.approx([-u, u], 1e-5)


@pytest.mark.parametrize(("count_tasks", "c"), [(False, 1), (True, 2)])
def test_the_wasserstein_loss_is_least_at_the_weighted_mean(count_tasks, c):
    agent = FameWD(SPEC, count_tasks=count_tasks, **FAME)
    agent.methods[0].store.tasks = [[ONE_STATE], [ONE_STATE]]
    old, fast = (
        np.array(agent.interface.gaussian(actor, ONE_STATE[:1]))
        for actor in (agent.methods[0].meta, agent.online)
    )
    np.testing.assert_allclose(integrate(agent, 0, 400), (c * old + fast) / (c + 1), atol=2e-3)


def test_w_pulls_two_policies_together_alike_and_equal_ones_not_at_all():
    (fame,) = FameWD(SPEC, **FAME).methods
    p, q = (torch.tensor([x]) for x in ([1.0, 0.3], [-0.5, -0.2]))

    def pull(outputs, teacher):
        found, a, b = [], Gaussian(outputs), Gaussian(teacher)
        fame.meta = SimpleNamespace(forward=lambda _: outputs, descend=lambda g, _: found.append(g))
        fame.learn_meta(0.1, torch.zeros(1, 5), b.mean, b.deviation, 1)
        d_mean, d_z = found[0][0]
        return [float(d_mean), float(d_z / (3.5 * (1 - a.tanh_z**2) * a.deviation))]

    assert pull(p, p) == [0, 0]
    assert pull(p, q) == pytest.approx([-x for x in pull(q, p)])
    assert pull(p, q)[0] == 3


@pytest.mark.parametrize("cls", [FameKL, FameWD])
def test_m_grows_by_the_end_of_each_task_and_the_updates_are_counted(cls):
    agent = cls(SPEC, **FAME | {"kept_steps": 20, "meta_updates": 3})
    for k in (1, 2, 3):
        agent.begin_task(None)
        feed(agent, 29)
        agent.end_task()
        assert len(agent.methods[0].store) == 20 * k
    assert agent.updates == 3 * (2 + 3 + 4)


@pytest.mark.parametrize("winner", ["fresh", "fast", "meta"])
def test_the_probes_winner_becomes_the_actor(winner):
    agent = FameKL(SPEC, **FAME | {"meta_updates": 1, "warm_up_steps": 31})
    agent.begin_task(None)
    feed(agent, 40)
    agent.end_task()
    agent.begin_task(None)
    index = ["fresh", "fast", "meta"].index(winner)
    expected, critics = agent.methods[0].candidates[index].weights(), copy.deepcopy(agent.critics)
    seen, no = np.zeros((1, 5), np.float32), np.array([False])
    for step in range(30):
        agent.observe(Step(seen, agent.act(seen), np.array([step // 10 == index]), seen, no, no))
    assert agent.diagnostics() == {"warm_up": winner} and len(agent.replay) == 30
    np.testing.assert_array_equal(agent.online.weights(), expected)
    assert np.array_equal(agent.critics.weights(), critics.weights()) == (winner == "fast")


@pytest.mark.parametrize(
    ("agent", "keeps"),
    [("reset", False), ("packnet", True), ("fame", True), ("fame-wd", True)],
)
def test_they_learn_a_users_continuous_suite_and_some_keep_it(agent, keeps):
    settings = (FAME if "fame" in agent else SMALL) | {"learning_rate": 5e-3}
    results = crlbench.evaluate(agent, aim_suite(), settings=settings)
    scores = results.evaluations
    assert scores.filter(stage="before")["score"].min() > -0.1
    assert (scores.filter(stage="after", position=1, task="a")["score"].item() > -0.1) == keeps
    assert set(results.distances["kind"]) == {"cf_kl", "cf_w2"}


@pytest.mark.parametrize("agent", ["reset", "finetune", "average", "packnet", "fame-kl", "fame-wd"])
def test_it_repeats_resumes_and_is_undisturbed_by_evaluation(agent, monkeypatch):
    monkeypatch.setattr(checking, "STEPS", 60)
    monkeypatch.setattr(checking, "OnlyBetweenTasksError", ())  # they are saved inside tasks too
    settings = FAME | {"meta_updates": 2} if "fame" in agent else SMALL
    report = crlbench.check(agent, aim_suite(), settings=settings)
    assert not report.findings and len(report.passed) == 6


def test_average_is_reset_on_the_first_task_only():
    reset, average = (live(name, aim_suite(60), **SMALL) for name in ("reset", "average"))
    curves = [life.recorder.tables["curves"] for life in (reset, average)]
    assert curves[0][:5] == curves[1][:5] and curves[0] != curves[1]


def test_sac_solves_pendulum():
    tasks = {"a": {"env": "Pendulum-v1"}}
    rules = {"episodes": 10, "max_steps": 200}
    path = write_suite("pendulum", 6000, sequences=[["a"]], tasks=tasks, evaluation=rules)
    results = crlbench.evaluate("reset", path, settings={"units": 64, "batch_size": 128})
    assert results.evaluations["score"].mean() > -300  # random play scores about −1,200


def test_unbounded_actions_and_divergence_are_named():
    with pytest.raises(UsageError, match="bounded continuous actions"):
        SAC(Spec(SPEC.observation_space, BOX(-np.inf, np.inf, (2,))))
    with pytest.raises(FloatingPointError, match="lower learning_rate"):
        feed(SAC(SPEC, **SMALL, learning_rate=1e20), 100)
