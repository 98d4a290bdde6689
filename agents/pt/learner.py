"""What a method asks of the learner under it."""

from collections.abc import Callable
from typing import Any, Protocol

from crlbench import Array, Step

Values = Callable[[Array], Array]  # observations -> [observation, output]


class Learner(Protocol):
    """Holds V = P + T, or only T for a baseline. In control, each action has an output."""

    learning_rate: float  # α
    parameter_count: int
    updates: int

    def values(self, observations: Array) -> Array:
        """P + T, [observation, output]."""

    def frozen(self) -> Values:
        """A copy of `values` that later learning leaves alone."""

    def learn(self, step: Step) -> None:
        """Move T along the TD error of P + T."""

    def fit_permanent(self, observations: Array, actions: Array, rate: float) -> None:
        """Move P towards the frozen targets P_old + T, at these visits."""

    def decay(self, factor: float) -> None:
        """Scale T's weights. At 0, T starts again."""

    def start_task(self) -> None:
        """Drop whatever experience it keeps."""


class Guard:
    """Ends a run once an error is a million times the largest reward, long before overflow."""

    def __init__(self) -> None:
        self.limit = 1e6

    def note(self, reward: float) -> None:
        self.limit = max(self.limit, 1e6 * abs(reward))

    def check(self, error: Any, setting: str, rate: float) -> None:
        if not error < self.limit:  # true of NaN too
            raise FloatingPointError(f"The values diverged; lower {setting}={rate:g}.")
