"""L2, as in Continual World (Wołczyk et al., arXiv 2105.10919): all weights matter equally."""

from typing import Any

import torch
from torch import Tensor

from ..settings import NonNegative
from .importance import Regularised


class L2(Regularised):
    def __init__(
        self,
        learner: Any,
        *,
        strength: NonNegative = 0.01,  # λ
        free_head: bool = False,  # for use with multihead
    ) -> None:
        super().__init__(learner, strength, free_head)

    def measure(self) -> list[Tensor]:
        """ω = 1, so Ω counts the past tasks."""
        return [torch.ones_like(x) for x in self.importance]
