"""Independent random streams, and control of the global generators that agents may use."""

import contextlib
import random
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from .files import digest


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
        sys.modules["torch"].set_rng_state(state["torch"])
    if "cuda" in state:
        sys.modules["torch"].cuda.set_rng_state_all(state["cuda"])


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
