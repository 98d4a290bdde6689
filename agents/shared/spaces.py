"""What the learners ask of a suite's spaces."""

from typing import Any

import numpy as np
from gymnasium import spaces

from crlbench import Spec, UsageError


def count_actions(spec: Spec, learner: str) -> int:
    if not isinstance(spec.action_space, spaces.Discrete):
        raise UsageError(f"{learner} needs discrete actions, not {spec.action_space}.")
    return int(spec.action_space.n)


def require_one_environment(spec: Spec, learner: str) -> None:
    if spec.num_envs != 1:
        raise UsageError(f"{learner} needs one environment a run, not {spec.num_envs}.")


def holds_pixels(space: spaces.Space[Any]) -> bool:
    """Bytes that go up to 255, which a network scales to 1. Smaller ones are counts or codes."""
    return isinstance(space, spaces.Box) and space.dtype == np.uint8 and np.max(space.high) == 255
