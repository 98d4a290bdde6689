import threading
from collections import deque
from pathlib import Path

import numpy as np
import pytest
import torch
from toys import Fixed, write_suite

import crlbench
from crlbench.jobs.state_size import state_bytes

rng = np.random.default_rng(0)
WEIGHTS = rng.normal(size=300_000).astype(np.float32)
SCREENS = rng.random((3000, 10, 10, 7)) < 0.5  # 700 bits of noise each, which nothing can shrink


def test_weights_cost_nearly_four_bytes_each_in_any_container():
    plain = state_bytes(WEIGHTS)
    assert 3.5 < plain / len(WEIGHTS) <= 4
    layer = torch.nn.Linear(1000, 300, bias=False)
    layer.weight.data = torch.tensor(WEIGHTS).view(300, 1000)
    for other in layer, WEIGHTS.astype(float), np.split(WEIGHTS.copy(), 10):
        assert state_bytes(other) == pytest.approx(plain, rel=0.01)
    assert state_bytes(torch.tensor(WEIGHTS).bfloat16()) < 0.55 * plain


@pytest.mark.parametrize(
    "store",
    [
        lambda screens: screens,
        lambda screens: screens.astype(np.float32),
        lambda screens: torch.tensor(screens).permute(0, 3, 1, 2).double(),
        lambda screens: np.packbits(screens.reshape(3000, -1), axis=1),
        lambda screens: deque(screen.astype(np.uint8).reshape(-1) for screen in screens),
        lambda screens: np.concatenate([screens, np.zeros((30_000, 10, 10, 7), bool)]),
    ],
)
def test_screens_cost_their_bits_however_they_are_stored(store):
    assert state_bytes(store(SCREENS)) == pytest.approx(3000 * 700 / 8, rel=0.07)


def test_shared_memory_counts_once_and_copies_count_again():
    once = state_bytes(WEIGHTS)
    tensor = torch.from_numpy(WEIGHTS)
    views = [WEIGHTS[::2], WEIGHTS.reshape(300, -1).T, tensor[5:], torch.from_numpy(WEIGHTS[9:])]
    assert state_bytes(views) == pytest.approx(once, rel=0.001)
    assert state_bytes([WEIGHTS, WEIGHTS.copy()]) == pytest.approx(2 * once, rel=0.01)


def test_odd_arrays_are_measured():
    odd = [np.zeros(0), np.array(np.nan), np.array(["a"]), torch.eye(3).to_sparse(), torch.ones(())]
    assert 0 < state_bytes([*odd, np.ones(3, complex), torch.ones(0, 3), rng]) < 2000
    assert state_bytes(torch.ones(3, device="meta")) is None


class Forgetful(Fixed):
    def __init__(self, spec):
        super().__init__(spec)
        self.replay, self.lock = WEIGHTS, threading.Lock()

    def __getstate__(self):
        return {"lever": self.lever}


class Locked(Fixed):
    def __init__(self, spec):
        super().__init__(spec)
        self.lock = threading.Lock()


def test_a_run_records_what_the_agent_holds_or_null():
    runs = crlbench.evaluate([Fixed, Forgetful, Locked], write_suite(), quiet=True).runs
    sizes = dict(runs.select("agent", "state_bytes").iter_rows())
    assert 0 < sizes["Fixed"] < 200
    assert sizes["Forgetful"] == pytest.approx(state_bytes(WEIGHTS), rel=0.01)
    assert sizes["Locked"] is None


def test_older_results_open_with_nulls():
    runs = crlbench.load_results(Path(__file__).parents[1] / "formats" / "1.parquet").runs
    assert runs["state_bytes"].null_count() == runs["num_envs"].null_count() == len(runs) > 0
