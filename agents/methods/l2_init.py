"""L2-Init (Kumar et al., 2023): a pull towards the weights that the learner was born with."""

from typing import Any

from torch import nn

from ..settings import NonNegative
from .method import Method


class L2Init(Method):
    """L = L_learner + (λ/2)·‖θ − θ₀‖², on each network, without LayerNorm's parameters."""

    def __init__(self, learner: Any, *, strength: NonNegative = 1e-3) -> None:  # λ
        super().__init__(learner)
        for network in learner.networks if strength else ():
            norms = (one for one in network.modules() if isinstance(one, nn.LayerNorm))
            free = {weight for one in norms for weight in one.parameters()}
            weights = list(network.parameters())
            learner.pull(
                self, weights, [0 if w in free else strength / 2 for w in weights], network
            )
