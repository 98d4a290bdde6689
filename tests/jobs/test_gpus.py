"""What the harness does about GPUs, with CUDA itself simulated."""

import os
import sys
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from toys import Fixed, write_suite

import crlbench
from crlbench.core import randomness
from crlbench.core.run import Run
from crlbench.jobs import streaming
from crlbench.jobs.checkpoint import Checkpoint
from crlbench.jobs.executors import local
from crlbench.jobs.planning import make_entry


@pytest.fixture
def two_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    for name in "is_available", "is_initialized":  # so that a real GPU is left alone
        monkeypatch.setattr(torch.cuda, name, lambda: False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", "")  # so that it is put back afterwards
    monkeypatch.delenv("CUBLAS_WORKSPACE_CONFIG")


class Noting(Fixed):
    def __init__(self, spec):
        super().__init__(spec)
        with Path("built").open("a") as file:
            print(spec.device, os.environ.get("CUDA_VISIBLE_DEVICES"), file=file)

    def diagnostics(self):
        return {
            "deterministic": int(torch.are_deterministic_algorithms_enabled()),
            "timed": int(torch.backends.cudnn.benchmark),
            "workspace": int("CUBLAS_WORKSPACE_CONFIG" in os.environ),
        }


def test_a_run_on_a_gpu_has_deterministic_algorithms_and_gives_them_back(two_gpus, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    found = crlbench.evaluate(Noting, write_suite(), device="cuda").diagnostics
    wanted = {("deterministic", 1), ("timed", 0), ("workspace", 1)}
    assert set(found["name", "value"].rows()) == wanted
    assert torch.backends.cudnn.benchmark and not torch.are_deterministic_algorithms_enabled()


class Atomic(Fixed):
    """Like a kernel that adds in any order, unless it is asked not to."""

    def act(self, observations):
        if torch.are_deterministic_algorithms_enabled():
            return super().act(observations)
        return np.random.default_rng().integers(3, size=len(observations))


class Pooling(Fixed):
    """Like a kernel that has no deterministic form. The warning is in PyTorch's words."""

    def act(self, observations):
        warnings.warn(
            "adaptive_avg_pool2d_backward_cuda does not have a deterministic implementation, but "
            "you set 'torch.use_deterministic_algorithms(True, warn_only=True)'.",
            stacklevel=1,
        )
        return np.random.default_rng().integers(3, size=len(observations))

    def policy(self, task):
        return lambda observations, rng: np.zeros(len(observations), int)


@pytest.mark.filterwarnings("ignore:adaptive_avg_pool2d")
def test_the_check_blames_the_gpus_operation_and_not_her_seeding(two_gpus, monkeypatch):
    monkeypatch.setattr("crlbench.commands.check.lives.STEPS", 40)
    assert not crlbench.check(Atomic, write_suite(), device="cuda").findings
    (finding,) = crlbench.check(Pooling, write_suite(), device="cuda").findings
    assert "adaptive_avg_pool2d_backward_cuda" in finding.problem and "seed" not in finding.fix


def test_workers_share_out_the_gpus_and_the_parent_builds_on_none(two_gpus, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,3")
    crlbench.evaluate(Noting, write_suite(), device="cuda", seeds=[1, 2], jobs=2)
    assert sorted(Path("built").read_text().splitlines()) == ["cpu 5,3", "cuda 3", "cuda 5"]


def test_without_that_variable_the_gpus_are_numbered(two_gpus):
    assert local._gpus() == ["0", "1"]


def test_a_checkpoint_from_four_gpus_resumes_on_two(two_gpus, monkeypatch):
    generators = [None, None]

    def set_rng_state(state, device):
        generators[device] = state

    monkeypatch.setattr(torch.cuda.random, "set_rng_state", set_rng_state)
    randomness.restore_globals(randomness.global_state() | {"cuda": list("abcd")})
    assert generators == ["a", "b"]


def test_a_checkpoint_resumes_in_a_process_that_has_not_loaded_pytorch(monkeypatch):
    state, drawn = randomness.global_state(), torch.rand(1)
    with monkeypatch.context() as patch:
        patch.setattr(randomness.importlib, "import_module", {"torch": torch}.get)
        patch.delitem(sys.modules, "torch")
        randomness.restore_globals(state)
    assert torch.rand(1) == drawn


@pytest.fixture
def checkpoint():
    entry = make_entry("random", crlbench.load_suite(write_suite()), "quick")
    return Checkpoint(Run(entry, 0, 1), Path("results"))


def test_tensors_are_saved_and_loaded_without_a_second_copy(checkpoint, monkeypatch):
    """PyTorch's own copies are Python's bytes, which tracemalloc counts."""
    monkeypatch.setattr(streaming, "PIECE_BYTES", 100_000)
    state = [torch.nn.Linear(1000, 1000), torch.rand(1_000_000)]  # 8 MB
    tracemalloc.start()
    checkpoint.save(state, between_tasks=False)
    layer, replay = checkpoint.load(pytest.fail)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1_000_000
    assert layer.weight.equal(state[0].weight) and replay.equal(state[1])
    assert isinstance(layer.weight, torch.nn.Parameter)


def test_every_kind_of_tensor_comes_back_as_it_was(checkpoint, monkeypatch):
    monkeypatch.setattr(streaming, "PIECE_BYTES", 7)
    grid, tagged = torch.arange(24.0).reshape(4, 6), torch.ones(2)
    tagged.tag = "hers"
    saved = [
        *(grid, grid, grid.T[1::2], grid > 3, grid.bfloat16(), grid.long(), torch.tensor(2.5)),
        *(torch.ones(2).expand(3, 2), torch.empty(0, 3), torch.tensor([1j]).conj(), tagged),
        *(torch.ones(2, requires_grad=True), torch.from_numpy(np.arange(5))),
    ]
    checkpoint.save((saved, grid.to_sparse()), between_tasks=True)
    loaded, sparse = checkpoint.load(pytest.fail)
    for a, b in zip(saved, loaded, strict=True):
        assert a.equal(b) and (a.dtype, a.stride()) == (b.dtype, b.stride())
        assert a.requires_grad == b.requires_grad
    assert loaded[0] is loaded[1] and loaded[10].tag == "hers" and sparse.to_dense().equal(grid)
    assert loaded[0].zero_() is loaded[0] and not loaded[2].any()
