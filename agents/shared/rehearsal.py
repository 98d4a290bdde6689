"""Further samples in every update, on which a learner is held to its earlier outputs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from crlbench import Array

from .replay import Transitions
from .torch_view import Batch

if TYPE_CHECKING:
    from torch import Tensor

Samples = dict[str, Array]  # columns of [sample, ...], in the learner's compact form


@dataclass
class Rehearsal:
    """L = policy·mean KL(π_kept ‖ π) + value·mean (V − V_kept)², on what `draw` gives."""

    draw: Callable[[], Samples]
    policy: float
    value: float
    learn: bool
    samples: Samples = field(default_factory=dict)  # of the update in hand

    def loss(self, learner: Any, _: Batch) -> "Tensor":
        from torch.distributions import kl_divergence

        kept = Batch(learner, self.samples)
        outputs = learner.network(kept.states)
        pair = learner.distribution_of(kept.outputs), learner.distribution_of(outputs)
        loss = self.policy * kl_divergence(*pair).mean()
        if self.value:
            errors = learner.values_of(kept, outputs) - kept.values
            loss = loss + self.value * errors.square().mean()
        return loss

    def mixed_into(self, batch: Transitions) -> Transitions:
        """Its samples take the place of as many of the batch's."""
        if not self.learn:
            return batch
        columns = batch._asdict().items()
        return Transitions(*(np.concatenate([self.samples[k], x])[: len(x)] for k, x in columns))
