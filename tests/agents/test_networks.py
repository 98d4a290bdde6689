"""Both networks against plain torch.nn layers, autograd and torch.optim."""

import pickle

import gymnasium as gym
import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import crlbench
from crlbench.agents import losses
from crlbench.agents.dqn.network import Architecture
from crlbench.agents.networks import Encoding
from crlbench.agents.networks.compiled import CompiledNetwork
from crlbench.agents.networks.pytorch import TorchNetwork
from crlbench.training.environments import Environments

ENCODE = Encoding(gym.spaces.Box(0, 1, (10, 10, 7), bool))
KINDS = "compiled", "pytorch"
pytestmark = pytest.mark.usefixtures("on_one_thread")


@pytest.fixture(scope="module")
def states():
    """From all three games."""
    suite, rng = crlbench.load_suite("minatar"), np.random.default_rng(0)
    envs = Environments(suite, list(suite.tasks), [0, 1, 2])
    return np.concatenate([envs.step(rng.integers(6, size=3))[0].observations for _ in range(150)])


class Oracle:
    """The published network in float64, with weights that convert to and from the flat layout."""

    def __init__(self, network, filters, units):
        self.network, flat = network, network.weights()
        self.layers = nn.Conv2d(7, filters, 3), nn.Linear(64 * filters, units), nn.Linear(units, 6)
        conv, dense, head = self.layers
        self.net = nn.Sequential(conv, nn.ReLU(), nn.Flatten(), dense, nn.ReLU(), head).double()
        self.views = [
            conv.weight.data.permute(2, 3, 1, 0),
            dense.weight.data.view(units, filters, 8, 8).permute(2, 3, 1, 0),
            head.weight.data,
        ]
        for part, view in self.parts():
            view.copy_(torch.tensor(flat[part]).view(view.shape))

    def parts(self):
        views = [
            x
            for view, one in zip(self.views, self.layers, strict=True)
            for x in (view, one.bias.data)
        ]
        return zip(self.network.parts.values(), views, strict=True)

    def __call__(self, observations):
        return self.net(torch.tensor(observations).permute(0, 3, 1, 2).double())

    def flat(self):
        flat = np.zeros(self.network.size)
        for part, view in self.parts():
            flat[part] = view.flatten()
        return flat


def pair(kind, optimiser, widths=(32, 256), device="cpu"):
    architecture = Architecture(ENCODE, 6, *widths)
    weights = architecture.initial(np.random.default_rng(0))
    network = architecture.network(weights, "cpu")
    if kind == "pytorch":
        module = architecture.module(weights)
        module[0] = module[0].layers  # or the kernel would compute the trunk
        network = TorchNetwork(module, ENCODE.inputs, device)
    network.adam = optimiser == "adam"
    return network, Oracle(network, *widths)


def both_losses(name, ours, theirs, rng):
    """Our gradient at the outputs, and PyTorch's loss."""
    count = len(theirs)
    actions, targets = rng.integers(6, size=count), rng.normal(size=count)
    teacher = losses.softmax(rng.normal(size=(count, 6)))
    taken = theirs.gather(1, torch.tensor(actions)[:, None])[:, 0]
    td = losses.squared_error(ours, actions, targets)
    td_loss = functional.mse_loss(taken, torch.tensor(targets))
    if name == "squared error":
        return td, td_loss
    if name == "cross-entropy":
        gradient = losses.cross_entropy(ours, losses.one_hot(actions, 6))
        return gradient, functional.cross_entropy(theirs, torch.tensor(actions))
    kl = functional.kl_div(theirs.log_softmax(1), torch.tensor(teacher), reduction="batchmean")
    return td + losses.cross_entropy(ours, teacher), td_loss + kl


def step(network, oracle, optimiser, loss, batch, rng):
    outputs = network.forward(ENCODE(batch))
    gradient, value = both_losses(loss, outputs, oracle(batch), rng)
    network.descend(gradient, optimiser.defaults["lr"])
    optimiser.zero_grad()
    value.backward()
    optimiser.step()


LOSSES = ["squared error", "cross-entropy", "cloning"]


def test_minatar_gets_the_compiled_published_network():
    network, _ = pair("compiled", "adam")
    assert network.count == (63 * 32 + 32) + (2048 * 256 + 256) + (256 * 6 + 6)
    assert isinstance(network, CompiledNetwork)
    assert network.named()["1.weight"].std() == pytest.approx((2 / 2048) ** 0.5, 0.01)


@pytest.mark.parametrize("shape", [(3, 60, 80), (4, 84, 110), (1, 210, 160), (3, 12, 12)])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_an_image_gets_the_same_network_with_its_channels_first_or_last(shape, dtype):
    first, last = (
        Encoding(gym.spaces.Box(0, 255, x, dtype)) for x in (shape, np.roll(shape, -1).tolist())
    )
    assert Architecture(first, 2, 8, 8).shapes == Architecture(last, 2, 8, 8).shapes
    images = np.random.default_rng(0).integers(256, size=(2, *shape)).astype(dtype)
    np.testing.assert_array_equal(first(images), last(np.moveaxis(images, 1, -1)))


def test_a_low_grid_with_many_channels_keeps_them_last():
    assert Encoding(gym.spaces.MultiBinary((7, 9, 83))).shape == (7, 9, 83)


@pytest.mark.parametrize("channels", [1, 8, 9, 10])
def test_the_compiled_network_takes_up_to_ten_channels(channels):
    encode, rng = Encoding(gym.spaces.MultiBinary((5, 6, channels))), np.random.default_rng(0)
    architecture = Architecture(encode, 3, 16, 32)
    compiled = architecture.network(weights := architecture.initial(rng), "cpu")
    module = architecture.module(weights)
    module[0] = module[0].layers
    plain = TorchNetwork(module, encode.inputs, "cpu")
    grids = np.zeros((40, 5, 6, channels), bool)  # some windows differ only in their last bit
    grids[..., -1], grids[20:] = rng.random((40, 5, 6)) < 0.2, rng.random(grids[20:].shape) < 0.5
    gradient = rng.normal(size=(40, 3))
    for network in compiled, plain:
        network.adam = False
        network.forward(encode(grids))
        network.descend(gradient, 0.01)
    assert isinstance(compiled, CompiledNetwork)
    np.testing.assert_allclose(compiled(encode(grids)), plain(encode(grids)), atol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("widths", [(32, 256), (16, 128)])
def test_outputs(kind, widths, states):
    network, oracle = pair(kind, "adam", widths)
    dense = np.random.default_rng(0).random((70, 10, 10, 7)) < 0.5
    for batch in (states[:1], states[:200], dense, np.ones_like(dense), np.zeros_like(dense)):
        expected = oracle(batch).detach()
        np.testing.assert_allclose(network(ENCODE(batch)), expected, atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(("widths", "size"), [((32, 256), 64), ((16, 128), 8)])
def test_gradients(kind, loss, widths, size, states):
    network, oracle = pair(kind, "sgd", widths)
    start, rng = oracle.flat(), np.random.default_rng(1)
    optimiser = torch.optim.SGD(oracle.net.parameters(), 1.0)  # so that the step is the gradient
    step(network, oracle, optimiser, loss, rng.choice(states, size), rng)
    assert np.abs(oracle.flat() - start).max() > 0.01
    np.testing.assert_allclose(network.weights(), oracle.flat(), atol=2e-6)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("loss", LOSSES)
def test_twenty_adam_steps(kind, loss, states):
    network, oracle = pair(kind, "adam")
    start, rng = oracle.flat(), np.random.default_rng(2)
    optimiser = torch.optim.Adam(oracle.net.parameters(), 1e-5)
    for _ in range(20):
        step(network, oracle, optimiser, loss, rng.choice(states, 64), rng)
    moved, error = oracle.flat() - start, network.weights() - oracle.flat()
    assert np.linalg.norm(error) < 1e-3 * np.linalg.norm(moved)
    np.testing.assert_allclose(network(ENCODE(states)), oracle(states).detach(), atol=2e-5)


def test_rows_that_sleep_wake_with_adams_moments(states):
    network, oracle = pair("compiled", "adam", (16, 128))
    rng, optimiser = np.random.default_rng(3), torch.optim.Adam(oracle.net.parameters(), 1e-6)
    for batch in [states[:64]] * 2 + [np.zeros_like(states[:1])] * 500:
        step(network, oracle, optimiser, "squared error", batch, rng)
    asleep = np.repeat(network.idle >= 500, 128)
    ours, theirs = network.weights(), oracle.flat()
    step(network, oracle, optimiser, "squared error", states[:64], rng)
    ours, theirs = (
        (a - b)[network.parts["1.weight"]][asleep]
        for a, b in [(network.weights(), ours), (oracle.flat(), theirs)]
    )
    assert asleep.mean() > 0.2 and np.linalg.norm(ours - theirs) < 0.01 * np.linalg.norm(theirs)


@pytest.mark.parametrize("kind", KINDS)
def test_restricted_weights_stay_put_despite_momentum(kind, states):
    network, oracle = pair(kind, "adam", (16, 128))
    rng, optimiser = np.random.default_rng(4), torch.optim.Adam(oracle.net.parameters(), 1e-3)
    step(network, oracle, optimiser, "squared error", states[:64], rng)
    before = network.weights()
    network.restrict(trainable := rng.random(before.shape) < 0.5)
    step(network, oracle, optimiser, "squared error", states[64:128], rng)
    changed = network.weights() != before
    assert not changed[~trainable].any() and changed[trainable].mean() > 0.2


def test_compiled_outputs_ignore_the_rest_of_the_batch_and_survive_pickling(states):
    network, _ = pair("compiled", "adam")
    copy, encoded = pickle.loads(pickle.dumps(network)), ENCODE(states[:100])
    singly = [copy(encoded[[i]]) for i in range(100)]
    np.testing.assert_array_equal(network(encoded), np.concatenate(singly))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_the_gpu_takes_the_same_steps(states):
    network, oracle = pair("pytorch", "sgd", device="cuda")
    optimiser = torch.optim.SGD(oracle.net.parameters(), 1.0)
    step(network, oracle, optimiser, "cloning", states[:64], np.random.default_rng(0))
    np.testing.assert_allclose(network.weights(), oracle.flat(), atol=2e-3)  # TF32 convolutions
