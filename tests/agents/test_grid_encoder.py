"""GridEncoder against plain torch.nn layers that hold the same weights."""

import copy
import io

import gymnasium as gym
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from crlbench import UsageError
from crlbench.agents.networks import GridEncoder, kernel

CLOSE = {"atol": 2e-4, "rtol": 1e-4}


class Plain(nn.Module):
    def __init__(self, encoder):
        super().__init__()
        conv, *_, dense = encoder.layers
        self.conv = nn.Conv2d(conv.in_channels, conv.out_channels, 3)
        self.dense = nn.Linear(dense.in_features, dense.out_features)
        self.conv.load_state_dict(conv.state_dict())
        self.dense.load_state_dict(dense.state_dict())

    def forward(self, grids):
        planes = self.conv(grids.float().permute(0, 3, 1, 2)).relu()
        return self.dense(planes.permute(0, 2, 3, 1).flatten(1))


def pair(shape=(6, 5, 7), filters=16, units=32):
    torch.manual_seed(0)
    encoder = GridEncoder(gym.spaces.Box(0, 1, shape, bool), filters, units)
    return encoder, Plain(encoder)


def grids(count, shape=(6, 5, 7)):
    return torch.rand(count, *shape) < 0.15


def gradients(module):
    return [weight.grad for weight in module.parameters()]


@pytest.fixture
def passes(monkeypatch):
    """The size of each batch that goes through the kernel."""
    sizes, forward = [], kernel.trunk_forward
    kernel.trunk_forward = lambda *given: sizes.append(len(given[4])) or forward(*given)
    yield sizes
    kernel.trunk_forward = forward


@pytest.mark.parametrize(
    ("shape", "widths", "fast"),
    [
        ((10, 10, 7), (32, 256), True),
        ((3, 3, 1), (16, 32), True),
        ((4, 7, 8), (16, 32), True),
        ((10, 10, 10), (16, 32), True),
        ((5, 5, 11), (16, 32), False),
        ((5, 5, 4), (12, 50), False),
    ],
)
def test_several_passes_of_any_size_before_one_backward(shape, widths, fast, passes):
    modules, batches = pair(shape, *widths), [grids(n, shape) for n in (1, 64, 64, 7, 300, 0)]
    outputs = [[module(batch) for batch in batches] for module in modules]
    assert passes == ([1, 64, 64, 7, 256, 44] if fast else [])
    assert_close(*outputs, **CLOSE)
    for found in outputs:
        sum((i + 1) * x.sin().sum() for i, x in enumerate(found)).div(100).backward()
    assert_close(*map(gradients, modules), **CLOSE)


def test_a_kept_graph_outlasts_later_passes_and_can_be_used_twice():
    modules, first, later = pair(), grids(8), grids(8)
    for module in modules:
        loss = module(first).square().sum()
        with torch.no_grad():
            module(later)
        loss.backward(retain_graph=True)
        module(later).sum().backward()
        loss.backward()
    assert_close(*map(gradients, modules), **CLOSE)


@pytest.mark.parametrize("options", [{}, {"fused": True}, {"foreach": True}])
def test_ordinary_optimisers_train_it(options):
    modules, batches = pair(), [grids(16) for _ in range(5)]
    for module in modules:
        optimiser = torch.optim.Adam(module.parameters(), 1e-3, eps=1e-4, **options)
        for batch in batches:
            optimiser.zero_grad()
            (module(batch) - 1).square().mean().backward()
            optimiser.step()
    assert_close(*(list(module.parameters()) for module in modules), **CLOSE)


def test_it_is_saved_copied_and_moved_like_any_module(passes):
    (encoder, plain), batch, file = pair(), grids(4), io.BytesIO()
    other = GridEncoder(gym.spaces.MultiBinary((6, 5, 7)), 16, 32)
    torch.save(encoder.state_dict(), file)
    other.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    twin = copy.deepcopy(encoder).double().float().to("cpu")
    nn.init.zeros_(encoder.layers[0].weight)
    for module in other, twin:
        assert_close(module(batch), plain(batch), **CLOSE)
    assert passes == [4, 4] and twin.to("meta")(batch.to("meta")).shape == (4, 32)


def test_what_the_kernel_cannot_do_the_layers_do(passes):
    (encoder, plain), batch = pair(), grids(4).float()
    assert_close(encoder(batch), plain(batch), **CLOSE)
    assert passes == [4]
    assert_close(encoder(batch / 2), plain(batch / 2), **CLOSE)
    saliencies = [torch.func.grad(lambda x, m=m: m(x).sum())(batch) for m in (encoder, plain)]
    assert_close(*saliencies, **CLOSE)
    seen = []
    encoder.layers[1].register_forward_hook(lambda *given: seen.append(given[2].shape))
    encoder(batch)
    assert passes == [4] and seen == [(4, 4, 3, 16)]


def test_a_penalty_on_its_gradient_can_be_differentiated():
    modules, batch = pair(), grids(4)
    for module in modules:
        loss = module(batch).square().sum()
        first = torch.autograd.grad(loss, list(module.parameters()), create_graph=True)
        sum(gradient.square().mean() for gradient in first).backward()
    assert_close(*map(gradients, modules), **CLOSE)


def test_other_shapes_are_refused():
    with pytest.raises(UsageError, match="needs a grid"):
        GridEncoder(gym.spaces.Box(0, 1, (4,)))
    with pytest.raises(ValueError, match=r"batches of \(6, 5, 7\), not \(2, 7, 6, 5\)"):
        pair()[0](grids(2, (7, 6, 5)))
