"""PQN, PTQ and their relatives: each update beside an independent one, and real learning."""

import copy
import pickle
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

import crlbench
from crlbench import Spec, Step, UsageError
from crlbench.agents.pqn import EWC, NEC, PQN, MinHashOnly, PTQMinHash, PTQNetwork
from crlbench.agents.pqn.network import BatchRenorm, lecun_normal, rectifier
from crlbench.agents.pqn.rollouts import epsilon_greedy
from crlbench.core.settings import resolve

FAMILY = [PQN, EWC, NEC, PTQMinHash, PTQNetwork, MinHashOnly]
VECTOR = spaces.Box(0, 1, (5,))


def spec(space=VECTOR, num_envs=1):
    return Spec(space, spaces.Discrete(3), num_envs=num_envs, seed=1, discount=0.9)


def random_steps(agent, count, seed=0):
    """Yields each step after the agent has observed it."""
    space, rows = copy.deepcopy(agent.spec.observation_space), agent.spec.num_envs
    space.seed(seed)
    rng, after = np.random.default_rng(seed), np.array([space.sample() for _ in range(rows)])
    for _ in range(count):
        before, after = after, np.array([space.sample() for _ in range(rows)])
        ends = rng.random((2, rows)) < 0.3
        step = Step(before, agent.act(before), rng.normal(size=rows), after, *ends)
        agent.observe(step)
        yield step


def one_step(agent, state, action, reward, after, terminated=False, truncated=False):
    rows = agent.spec.num_envs
    step = Step(*(np.full(rows, x) for x in (state, action, reward, after, terminated, truncated)))
    agent.act(step.observations)
    agent.observe(step)


def twin(network):
    """The same network, from PyTorch's own modules."""
    named, modules = network.weights.named(), {}
    for name in (name for name in named if "." not in name):
        shape = named[name].shape
        module = nn.Linear(*shape[::-1]) if len(shape) == 2 else nn.LayerNorm(shape, 1e-6)
        module.weight.data, module.bias.data = map(
            torch.tensor, (named[name], named[f"{name}.bias"])
        )
        modules |= {name: module} | ({} if len(shape) == 2 else {f"{name}-relu": nn.ReLU()})
    model = nn.Sequential()
    for name, module in modules.items():
        model.add_module(name, module)
    return model


def assert_same(tensors, named, **tolerance):
    for name, tensor in tensors.items():
        expected = named[name.removesuffix(".weight")]
        np.testing.assert_allclose(tensor.detach(), expected, err_msg=name, **tolerance)


def td_losses(model, step):
    s, after = torch.tensor(step.observations), torch.tensor(step.next_observations)
    targets = step.rewards + 0.9 * ~step.terminated * model(after).detach().amax(1).numpy()
    return (model(s)[range(len(s)), step.actions] - torch.tensor(targets).float()).square() / 2


def descend(model, optimiser, loss):
    optimiser.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1)
    optimiser.step()


ONE_BATCH = {"period": 1, "minibatches": 1, "units": 8}


def test_pqn_is_clipped_adam_on_the_td_loss_and_bootstraps_through_truncations():
    agent = PQN(spec(num_envs=16), **ONE_BATCH, rate_steps=160)
    model = twin(agent.network)
    adam = torch.optim.Adam(model.parameters())
    for count, step in enumerate(random_steps(agent, 5), 1):
        adam.param_groups[0]["lr"] = 1e-3 * (1 - count / 10)
        descend(model, adam, td_losses(model, step).mean())
    assert_same(dict(model.named_parameters()), agent.network.weights.named(), atol=2e-5)
    assert (agent.updates, agent.parameter_count) == (5, sum(map(torch.numel, model.parameters())))


def test_ewc_is_that_with_a_penalty_from_each_samples_own_gradient():
    agent = EWC(spec(num_envs=8), **ONE_BATCH, penalty=300, smoothing=0.7)
    model = twin(agent.network)
    adam, named = torch.optim.Adam(model.parameters()), dict(model.named_parameters())
    anchor = {name: w.detach().clone() for name, w in named.items()}
    fisher = {name: torch.zeros_like(w) for name, w in named.items()}
    for step in random_steps(agent, 6):
        losses = td_losses(model, step)
        each = [torch.autograd.grad(x, list(named.values()), retain_graph=True) for x in losses]
        pull = sum((fisher[name] * (w - anchor[name]) ** 2).sum() for name, w in named.items())
        descend(model, adam, losses.mean() + 300 / 2 * pull)
        for name, gradients in zip(named, zip(*each, strict=True), strict=True):
            fisher[name] = 0.7 * fisher[name] + 0.3 * torch.stack(gradients).square().mean(0)
            anchor[name] = 0.7 * anchor[name] + 0.3 * named[name].detach()
    weights = agent.network.weights
    assert_same(fisher, weights.named(agent.fisher.numpy()), rtol=1e-3, atol=1e-8)
    assert_same(named, weights.named(), atol=2e-5)


def test_radam_is_pytorchs_after_its_first_five_steps():
    a, b = (torch.zeros(1, dtype=torch.float64, requires_grad=True) for _ in "ab")
    theirs, ours = torch.optim.RAdam([a], 1.0), torch.optim.Adam([b])
    for step in range(1, 50):
        a.data[:], b.data[:] = 0, 0
        a.grad = b.grad = torch.tensor([np.sin(step) + 0.5])
        ours.param_groups[0]["lr"] = rectifier(step)
        theirs.step(), ours.step()
        assert b.item() == (pytest.approx(a.item(), rel=1e-5) if step > 5 else 0)


def test_batch_renorm_warms_up_then_follows_its_running_statistics():
    renorm, x = BatchRenorm(2, "cpu"), torch.tensor([[0.0, 10.0], [1.0, 30.0]])
    np.testing.assert_allclose(renorm(x, training=False), x / 1.001**0.5, rtol=1e-6)
    np.testing.assert_allclose(renorm(x, training=True), [[-1, -1], [1, 1]], atol=3e-3)
    np.testing.assert_allclose(renorm.mean, [0.0005, 0.02], rtol=1e-4)
    np.testing.assert_allclose(renorm.variance, [0.99925, 1.099], rtol=1e-6)
    renorm.steps += 999
    # The first input is within both clips. The second has r = 3 and d = 5.
    np.testing.assert_allclose(renorm(x, training=True), [[0, 2], [1, 8]], atol=3e-3)


def test_weights_start_lecun_normal():
    weights = lecun_normal(np.random.default_rng(0), 300, 400)
    assert weights.var() == pytest.approx(1 / 400, rel=0.02) and abs(weights).max() < 2.28 / 20


def test_exploration_is_uniform_and_ties_break_evenly():
    values, rng = np.tile([1.0, 0.0, 1.0], (30_000, 1)), np.random.default_rng(0)
    shares = np.bincount(epsilon_greedy(values, 0.3, rng)) / len(values)
    np.testing.assert_allclose(shares, [0.45, 0.1, 0.45], atol=0.01)


@pytest.mark.parametrize("rows", [1, 32])
def test_the_memory_alone_is_q_learning_with_decay(rows):
    """However many environments take the same step at once."""
    agent = MinHashOnly(spec(spaces.Discrete(2), rows), step_size=0.5, period=3, decay=0.5)
    one_step(agent, 1, 2, 4.0, 0)
    one_step(agent, 0, 1, 1.0, 1, truncated=True)
    expected = np.array([[0, 0.5 * (1 + 0.9 * 2), 0], [0, 0, 2]])
    np.testing.assert_allclose(agent.policy(None).action_values(np.arange(2)), expected, rtol=1e-5)
    one_step(agent, 0, 0, 1.0, 1, terminated=True)
    expected[0, 0] = 0.5
    np.testing.assert_allclose(agent.action_values(np.arange(2)), expected / 2, rtol=1e-5)


def test_ptq_is_the_papers_loop():
    agent = PTQMinHash(spec(spaces.Discrete(4)), period=6, minibatches=1, units=8, step_size=0.4)
    model, table, records = twin(agent.network), np.zeros((4, 3), np.float32), []
    adam, states = torch.optim.Adam(model.parameters()), torch.eye(4)
    for step in random_steps(agent, 24):
        s, a, after = step.observations[0], step.actions[0], step.next_observations[0]
        permanent = model(states).detach().numpy()
        q = permanent + table
        table[s, a] += 0.4 * (
            step.rewards[0] + 0.9 * ~step.terminated[0] * q[after].max() - q[s, a]
        )
        records.append((s, a))
        if len(records) == 6:
            at, records = tuple(np.transpose(records)), []
            errors = model(states)[at] - torch.tensor((permanent + table)[at])
            descend(model, adam, errors.square().mean() / 2)
            table *= 0.95
        expected = model(states).detach().numpy() + table
        np.testing.assert_allclose(agent.action_values(np.arange(4)), expected, atol=2e-4)


def test_rewards_reach_the_network_only_through_the_memory_and_only_every_k_steps():
    agent = PTQMinHash(spec(), period=8, minibatches=1)
    first = agent.network.weights.weights()
    changed = [(agent.network.weights.weights() != first).any() for _ in random_steps(agent, 8)]
    assert changed == [False] * 7 + [True]

    agent = PTQMinHash(spec(), period=1, minibatches=1)
    agent.memory.step_size = 0.0
    list(random_steps(agent, 5))
    assert agent.updates == 5 and (agent.network.weights.weights() == first).all()


def test_the_transient_network_descends_the_td_error_of_the_sum_and_decays():
    agent = PTQNetwork(
        spec(num_envs=8), **ONE_BATCH | {"period": 3}, transient_rate=0.01, decay=0.5
    )
    permanent, transient = twin(agent.network).requires_grad_(False), twin(agent.transient.network)
    adam = torch.optim.Adam(transient.parameters(), 0.01)
    for step in random_steps(agent, 3):
        descend(transient, adam, td_losses(lambda x: permanent(x) + transient(x), step).mean())
    halved = {name: w / 2 for name, w in transient.named_parameters()}
    assert_same(halved, agent.transient.network.weights.named(), atol=5e-5)
    assert agent.updates == 3 + 1


def test_nec_inserts_what_is_new_moves_what_is_known_and_evicts_the_oldest():
    settings = {"entries": 2, "neighbours": 2, "threshold": 0.99, "step_size": 0.5}
    agent = NEC(spec(spaces.Discrete(3)), **settings, temperature=0.5)
    stored, features = agent.dictionary.values.numpy(), agent.network(np.arange(3))
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    one_step(agent, 0, 1, 4.0, 0)
    assert stored.tolist() == [[0, 4, 0], [0, 0, 0]]
    one_step(agent, 1, 2, 1.0, 0)  # it starts from its only neighbour
    one_step(agent, 0, 1, 2.0, 0, terminated=True)
    np.testing.assert_allclose(stored, [[0, 3, 0], [0, 4, 1 + 0.9 * 4]], rtol=1e-6)
    odds = np.exp(features[:2] @ features[2] / 0.5)
    blend = odds @ stored / odds.sum()
    np.testing.assert_allclose(agent.action_values(np.array([2]))[0], blend, rtol=1e-5)
    one_step(agent, 2, 0, -1.0, 0, terminated=True)
    np.testing.assert_allclose(stored, [[0, 3, 0], [-1, *blend[1:]]], rtol=1e-5)
    list(random_steps(agent, 28))
    after = agent.network(np.arange(3))
    assert not np.allclose(after / np.linalg.norm(after, axis=1, keepdims=True), features)


SPACES = [
    spaces.Discrete(6),
    spaces.MultiDiscrete([2, 3]),
    spaces.MultiBinary(4),
    spaces.Box(0, 1, (4, 4, 2), bool),
    spaces.Box(0, 255, (4, 9, 9), np.uint8),
    spaces.Box(-np.inf, np.inf, (), np.float64),
]


@pytest.mark.parametrize("space", SPACES, ids=lambda space: f"{type(space).__name__}{space.shape}")
@pytest.mark.parametrize("cls", FAMILY)
def test_any_space_in_parallel_and_a_pickle_in_mid_rollout(cls, space):
    published = {"renormalise": True, "optimiser": "radam", "units": 16}
    agent = cls(spec(space, 4), period=4, **({} if cls is MinHashOnly else published))
    list(random_steps(agent, 10))
    lives = [agent, pickle.loads(cloudpickle.dumps(agent))]
    steps = [list(random_steps(one, 10, seed=1)) for one in lives]
    assert repr(steps[0]) == repr(steps[1])
    values = [one.policy(None).action_values(steps[0][-1].observations) for one in lives]
    assert np.array_equal(*values) and np.isfinite(values).all() and np.any(values)


def test_bad_settings_are_named():
    with pytest.raises(UsageError, match="minibatches=5 must divide a rollout's 32"):
        PQN(spec(), minibatches=5)
    with pytest.raises(UsageError, match="entries must be at least"):
        NEC(spec(num_envs=64), entries=32)
    with pytest.raises(UsageError, match="discrete actions"):
        PTQMinHash(Spec(VECTOR, VECTOR))
    with pytest.raises(FloatingPointError, match="lower step_size"), np.errstate(all="ignore"):
        list(random_steps(MinHashOnly(spec(spaces.Discrete(1)), step_size=1000), 500))


def test_the_published_presets():
    def settings(agent, suite, budget):
        return resolve(agent, f"{suite}/{budget}", {}).items()

    shared = {"layers": 4, "units": 1024, "learning_rate": 1e-4, "period": 32, "discount": None}
    memory = {"bins": 2048, "slots": 32, "own_weight": 0.85, "step_size": 1.3, "decay": 0.95}
    assert (
        settings(PTQMinHash, "craftax", "paper") >= (shared | memory | {"minibatches": 32}).items()
    )
    assert (
        settings(PTQMinHash, "craftax", "online") >= (shared | memory | {"minibatches": 8}).items()
    )
    images = {"units": 1024, "bins": 128, "slots": 4, "own_weight": 1, "step_size": 0.3}
    assert settings(PTQMinHash, "images-0123abcd", "paper") >= (images | {"epsilon": 0.2}).items()


def test_ptq_recovers_from_a_switch_faster_than_pqn():
    Path("switch.toml").write_text(
        crlbench.load_suite("images")
        .path.read_text()
        .replace('"phase-2", "phase-0"]]', "]]")
        .replace("steps_per_task = 6400", "steps_per_task = 4000")
    )
    curves = {}
    for agent in ("pqn", "ptq-minhash"):
        scores = crlbench.evaluate(agent, "switch.toml", seeds=[1, 2, 3, 4]).curves
        curves[agent] = scores.sort("run_id", "start")["score"].to_numpy().reshape(4, 4, -1)
    pqn, ptq = (curves[agent].mean((0, 2)) for agent in ("pqn", "ptq-minhash"))  # by 2,000 steps
    assert min(pqn[1], ptq[1], ptq[3]) > 0.65 and ptq[2] > pqn[2] + 0.1
