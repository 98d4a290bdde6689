"""Independent random streams, and control of the global generators that agents may use."""

import contextlib
import importlib
import os
import random
import sys
from collections.abc import Callable, Collection, Iterator
from typing import Any, TypeVar

import numpy as np

from .files import digest

Result = TypeVar("Result")
_numpy: Any = np.random  # its type stubs leave out the functions for the bit generator


def derive(*labels: object) -> int:
    """A 31-bit seed, unrelated to that of any other labels."""
    return int(digest(*labels), 16) >> 33


def seed_globals(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)
        if torch.cuda.is_available():
            torch.cuda.manual_seed_all(seed)


def global_state() -> dict[str, Any]:
    state: dict[str, Any] = {"python": random.getstate(), "numpy": np.random.get_state()}
    if torch := sys.modules.get("torch"):
        state["torch"] = torch.get_rng_state()
        if torch.cuda.is_initialized():
            state["cuda"] = torch.cuda.get_rng_state_all()
    return state


def restore_globals(state: dict[str, Any]) -> None:
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    if "torch" in state:
        torch = importlib.import_module("torch")
        torch.set_rng_state(state["torch"])
        if "cuda" in state:  # a checkpoint may come from a machine with more GPUs
            torch.cuda.set_rng_state_all(state["cuda"][: torch.cuda.device_count()])


@contextlib.contextmanager
def deterministic(device: str) -> Iterator[None]:
    """On a GPU, choose the algorithms that give the same bits every time.

    An operation that has none still runs, and PyTorch warns of it by name.
    """
    if device == "cpu":
        yield
        return
    import torch

    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # read when cuBLAS first starts
    if torch.cuda.is_available():
        torch.cuda.init()  # until then, its generators can be neither saved nor put back
    before, cudnn = torch.get_deterministic_debug_mode(), torch.backends.cudnn
    timed, cudnn.benchmark = cudnn.benchmark, False  # it picks a convolution by the clock
    torch.set_deterministic_debug_mode(before or "warn")
    try:
        yield
    finally:
        cudnn.benchmark = timed
        torch.set_deterministic_debug_mode(before)


@contextlib.contextmanager
def isolated(seed: int | None = None) -> Iterator[None]:
    """Leave the global generators as they were, whatever the block draws from them."""
    state = global_state()
    try:
        if seed is not None:
            seed_globals(seed)
        yield
    finally:
        restore_globals(state)


class OwnGenerators:
    """Private states of the global generators, which stand in for the shared ones during a call.

    `kinds` are those of "python", "numpy" and "torch" to stand in for. Each costs time.
    """

    def __init__(self, seed: int, kinds: Collection[str]) -> None:
        self.seed = seed
        self.states: dict[str, Any] = {kind: self._fresh(kind) for kind in sorted(kinds)}

    def _fresh(self, kind: str) -> Any:
        if kind == "torch":
            return importlib.import_module("torch").Generator().manual_seed(self.seed).get_state()
        if kind == "numpy":
            return np.random.MT19937(self.seed)
        return random.Random(self.seed).getstate()

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        if not self.states:
            return function(*arguments)
        shared = {kind: _swap(kind, state) for kind, state in self.states.items()}
        try:
            return function(*arguments)
        finally:
            self.states = {kind: _swap(kind, state) for kind, state in shared.items()}

    def used(self) -> frozenset[str]:
        def plain(state: Any) -> Any:
            if isinstance(state, np.random.MT19937):
                return state.state["state"]["key"].tolist(), state.state["state"]["pos"]
            return state if isinstance(state, tuple) else state.tolist()

        states = self.states.items()
        return frozenset(kind for kind, now in states if plain(now) != plain(self._fresh(kind)))


def _swap(kind: str, state: Any) -> Any:
    """Put a state in a global generator's place, and give what puts the present one back."""
    present: Any
    if kind == "python":
        present = random.getstate()
        random.setstate(state)
    elif kind == "torch":
        present = sys.modules["torch"].get_rng_state()
        sys.modules["torch"].set_rng_state(state)
    elif isinstance(state, tuple):
        present = _numpy.get_bit_generator()
        _numpy.set_bit_generator(state[0])
        if state[1]["has_gauss"]:
            np.random.set_state(state[1])
    else:
        # Changing the bit generator is quick, but drops the spare one of two normal draws.
        present = _numpy.get_bit_generator(), np.random.get_state(legacy=False)
        _numpy.set_bit_generator(state)
    return present
