"""What a CUDA graph demands of an update, checked on PyTorch's `meta` device, which needs no GPU.

A graph replays the operations that it recorded, at the addresses that it recorded, and runs no
Python. So here every update that a GPU would replay is traced, and must equal the recorded one.
"""

import contextlib
import importlib
import itertools
import pickle
import random

import numpy as np
import pytest
import torch
from learners import SMALL, WORLDS, feed
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from crlbench import Spec
from crlbench.agents import methods
from crlbench.agents.methods.composition import on_learner
from crlbench.agents.networks import binding, graphs

aten = torch.ops.aten
READS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
# With deterministic algorithms on, some releases of PyTorch copy from the host inside these.
SCATTERS = {aten.scatter_add, aten.scatter_add_, aten.scatter, aten.scatter_}


class CaptureError(Exception):
    pass


def is_download(op, arguments, options):
    named = [x for x in (*arguments, *options.values()) if isinstance(x, torch.device)]
    moves = op.overloadpacket in (aten.to, aten._to_copy)
    return moves and arguments[0].is_meta and named == [torch.device("cpu")]


class Answering(TorchDispatchMode):
    """A meta tensor holds no values, so outside a graph, whoever reads one gets ones."""

    def __torch_dispatch__(self, op, types, arguments=(), options=None):
        options = options or {}
        if is_download(op, arguments, options):
            return torch.ones(arguments[0].shape, dtype=options.get("dtype") or arguments[0].dtype)
        if op is aten.copy_.default and arguments[1].is_meta and arguments[0].is_cpu:
            return arguments[0].fill_(1)
        if op in (aten._local_scalar_dense.default, aten.item.default) and arguments[0].is_meta:
            return torch.ones((), dtype=arguments[0].dtype).item()
        if op is aten.is_nonzero.default and arguments[0].is_meta:
            return True
        if op.overloadpacket is aten._fused_adam_:  # one of its forms has no meta kernel
            return None
        return op(*arguments, **options)


class Tracing(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.steps, self.made, self.alive = [], {}, []

    def place(self, x):
        if not isinstance(x, torch.Tensor):
            return x
        self.alive.append(storage := x.untyped_storage())
        return self.made.get(id(storage), id(storage)), x.storage_offset(), x.shape

    def __torch_dispatch__(self, op, types, arguments=(), options=None):
        options = options or {}
        given = tree_leaves((arguments, options))
        tensors = [x for x in given if isinstance(x, torch.Tensor)]
        by_position = op is aten.index.Tensor and torch.bool not in [x.dtype for x in tensors]
        reads = READS & set(op.tags) or op in (aten.item.default, aten.is_nonzero.default)
        if (reads and not by_position) or is_download(op, arguments, options):
            raise CaptureError(f"a host sync in {op}")
        if torch.Tag.nondeterministic_seeded in op.tags:
            raise CaptureError(f"a random draw in {op}")
        if op.overloadpacket in SCATTERS:
            raise CaptureError(f"a scatter in {op}")
        self.steps.append((op, [self.place(x) for x in given]))
        result = op(*arguments, **options)
        results = [x for x in tree_leaves(result) if isinstance(x, torch.Tensor)]
        if not all(x.is_meta for x in tensors + results):
            raise CaptureError(f"a CPU tensor in {op}")
        known = {id(x.untyped_storage()) for x in tensors}
        for storage in (x.untyped_storage() for x in results):
            self.alive.append(storage)
            if id(storage) not in known:
                self.made.setdefault(id(storage), f"temporary {len(self.made)}")
        return result


def generators(function):
    owners = function.__self__, getattr(function.__self__, "learner", function.__self__)
    held = [x for one in owners for x in vars(one).values() if isinstance(x, np.random.Generator)]
    return pickle.dumps((held, random.getstate(), np.random.get_state()))


@pytest.fixture
def replayed(monkeypatch):
    """Stands in for CUDA graphs, and gives the names of the functions that have been replayed."""
    names = set()

    class Capture:
        def __init__(self, arrays, device):
            self.inputs = [torch.tensor(array, device=device) for array in arrays]
            self.calls, self.recorded = 0, None

        def run(self, function, arrays):
            self.calls += 1
            if self.calls == 1:  # a GPU has more of these calls, so this is the stricter test
                return function(*self.inputs)
            before = generators(function)
            with Tracing() as trace:
                output = function(*self.inputs)
            if generators(function) != before:
                raise CaptureError("a random draw on the host")
            if self.recorded:
                names.add(function.__name__)
            self.recorded = self.recorded or trace
            for then, now in zip([*self.recorded.steps, None], [*trace.steps, None], strict=False):
                if then != now:
                    raise CaptureError(f"a moved address or a changed value: {then} became {now}")
            return output

    def from_dlpack(x, real=binding.from_dlpack):
        return x.detach() if getattr(x, "is_meta", False) else real(x)

    monkeypatch.setattr(graphs, "_Capture", Capture)
    monkeypatch.setattr(binding, "from_dlpack", from_dlpack)
    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    with Answering():
        yield names


def spec_of(world, steps):
    _, seen, acted, rows = WORLDS[world]
    return Spec(seen, acted, rows, steps_per_task=steps * rows, num_tasks=2, device="meta")


def live_two_tasks(agent, steps=11):
    for task in (0, 1):
        getattr(agent, "begin_task", bool)(task)
        feed(agent, steps)
        getattr(agent, "end_task", bool)()


@pytest.mark.parametrize(
    ("world", "method", "settings", "updates"),
    [
        ("compiled dqn", "PackNet", {}, {"learn"}),
        ("dqn", "Fame", {"meta_updates": 3}, {"learn", "learn_meta"}),
        ("sac", "FameKL", {"meta_updates": 3, "probe_steps": 1}, {"learn", "learn_meta"}),
        ("sac", "L2", {}, {"learn"}),
        ("ppo on frames", "MultiHead", {}, {"_outputs", "_update"}),
        (
            "ppo",
            "Fame",
            {"meta_batch_size": 2, "meta_passes": 1},
            {"_outputs", "_update", "learn_meta"},
        ),
    ],
)
def test_each_learners_updates_can_be_replayed(world, method, settings, updates, replayed):
    learner = WORLDS[world][0]
    cls = on_learner(learner, getattr(methods, method))
    live_two_tasks(cls(spec_of(world, 11), **SMALL[learner] | settings))
    assert replayed == updates


@pytest.mark.parametrize(
    ("name", "world", "settings"),
    [
        ("dqn.PTDQN", "dqn", {"period": 12}),
        ("sac.Average", "sac", {}),
        ("ppo.ProgNet", "ppo", {}),
        ("pqn.PQN", "ppo", {}),
        ("pqn.EWC", "ppo", {}),
        ("pqn.NEC", "ppo", {}),
        ("pqn.PTQNetwork", "ppo", {}),
    ],
)
def test_so_can_those_of_the_other_agents(name, world, settings, replayed):
    package, name = name.split(".")
    cls = getattr(importlib.import_module(f"crlbench.agents.{package}"), name)
    small = {"period": 4, "units": 16} if package == "pqn" else SMALL[WORLDS[world][0]]
    live_two_tasks(cls(spec_of(world, 11), **small | settings))
    assert replayed & {"learn", "_update", "_descend"}


class Faulty:
    def __init__(self):
        self.weight, self.rate = torch.ones(3, device="meta"), 1.0
        self.rng, self.calls = np.random.default_rng(0), itertools.count()

    def reads(self, x):
        self.weight.add_(x, alpha=x.sum().item())

    def masks(self, x):
        if next(self.calls):  # on the meta device it raises even outside a graph
            self.weight.add_(x[x > 0].sum())

    def mixes(self, x):
        self.weight.add_(torch.ones(3).to("meta"))

    def gathers(self, x):
        x.detach().requires_grad_().gather(0, x.long()).sum().backward()

    def draws(self, x):
        self.weight.add_(torch.randn_like(x))

    def draws_on_the_host(self, x):
        self.rng.random()

    def rebinds(self, x):
        self.weight = self.weight + x

    def anneals(self, x):
        self.rate /= 2
        self.weight.add_(x, alpha=self.rate)


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("reads", "host sync"),
        ("masks", "host sync"),
        ("mixes", "CPU tensor"),
        ("gathers", "scatter"),
        ("draws", "random draw"),
        ("draws_on_the_host", "random draw"),
        ("rebinds", "moved address"),
        ("anneals", "changed value"),
    ],
)
def test_each_fault_is_found(fault, said, replayed):
    update = graphs.Graphed(getattr(Faulty(), fault), "meta")
    update.eager = False
    with pytest.raises(CaptureError, match=said):
        for _ in range(3):
            update(np.ones(3, np.float32))
