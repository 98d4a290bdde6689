"""The control that ignores what it sees, and holds one action throughout."""

import numpy as np

from crlbench import Array, Policy, Spec, Step, UsageError

from .settings import CountOrZero, Presets
from .shared.spaces import count_actions

LONGEST_TURN = 1000  # steps, so that an endless episode does not keep the other actions waiting


class Constant:
    """Without an `action`, it holds each in turn for a while as it trains, and is evaluated on the
    one that has earned the most for each step."""

    version = 1
    # The action with the best score over the suite, of all that it has.
    presets: Presets = {"minatar/*": {"action": 2}}

    def __init__(self, spec: Spec, *, action: CountOrZero | None = None) -> None:
        count = count_actions(spec, "constant")
        if action is not None and action >= count:
            raise UsageError(f"action must be under {count}, the number of this suite's actions.")
        self.candidates = np.arange(count) if action is None else np.array([action])
        self.turns = np.zeros(spec.num_envs, int)  # which candidate each environment plays
        self.rewards, self.steps = np.zeros((2, len(self.candidates)))

    def act(self, observations: Array) -> Array:
        return self.candidates[self.turns]

    def observe(self, step: Step) -> None:
        np.add.at(self.rewards, self.turns, step.rewards)
        np.add.at(self.steps, self.turns, 1)
        over = step.terminated | step.truncated | (self.steps[self.turns] % LONGEST_TURN == 0)
        self.turns = (self.turns + over) % len(self.candidates)

    def policy(self, task: int | None) -> Policy:
        rates = np.where(self.steps, self.rewards / np.maximum(self.steps, 1), -np.inf)
        best = self.candidates[rates.argmax()]
        return lambda observations, rng: np.full(len(observations), best)
