"""FAME-WD (Sun et al., arXiv 2603.00903): FAME on SAC, integrating by Wasserstein distance."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from crlbench import Array

from ..networks import Network
from .fame import Fame
from .meta_buffer import MetaBuffer


class FameWD(Fame):
    """L = c·mean over M of W(π_meta, π_old) + mean over D_k of W(π_meta, π_fast).

    W(p, q) = ‖μ_p − μ_q‖² + ‖σ_p − σ_q‖², and π_old is the meta actor before this integration.
    """

    learners = ("sac",)

    def __init__(
        self,
        learner: Any,
        *,
        count_tasks: bool = False,  # c = k − 1, as in the paper's sum, and not the code's c = 1
        **settings: Any,
    ) -> None:
        super().__init__(learner, **settings)
        self.count_tasks = count_tasks

    def keep(self, states: Array, actions: Array) -> Iterator[list[Array]]:
        earlier = [kept for (kept,) in self.store.tasks]
        terms = [self.term([states], self.learner.online, weight=1)]
        if earlier:
            terms.append(self.term(earlier, self.meta, len(earlier) if self.count_tasks else 1))
        self.store.add([states])

        def joined(*batches: list[Array]) -> list[Array]:
            *columns, weights = map(np.concatenate, zip(*batches, strict=True))
            return [*columns, weights * len(batches)]  # each term is a mean over its own batch

        return map(joined, *terms)

    def term(self, tasks: list[Array], teacher: Network, weight: int) -> Iterator[list[Array]]:
        """Batches of these tasks' states, labelled with the teacher's μ and σ as they are now."""
        labelled = MetaBuffer(self.store.capacity)
        for states in tasks:
            mean, deviation = self.learner.interface.gaussian(teacher, states)
            labelled.add([states, mean, deviation, np.full((len(mean), 1), weight, np.float32)])
        return labelled.batches(self.meta_batch_size, self.learner.rng)

    def learn_meta(self, rate: Any, states: Any, *labels: Any) -> None:
        from ..sac.actor import Gaussian

        mean, deviation, weight = labels
        with self.learner.by_hand():
            pi = Gaussian(self.meta.forward(self.learner.encode.inputs(states)))
            d_mean, d_sigma = 2 * weight * (pi.mean - mean), 2 * weight * (pi.deviation - deviation)
            self.meta.descend(pi.gradient(d_mean, d_sigma * pi.deviation), rate)
