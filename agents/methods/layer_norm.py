"""LayerNorm (Ba et al., 2016) before each hidden activation, against loss of plasticity."""

from collections.abc import Iterator
from typing import Any

from torch import nn

from .method import Method


class LayerNorm(Method):
    """z ← g·(z − mean z) / √(var z + ε) + b, over a layer's units, within one sample."""

    def __init__(
        self,
        learner: Any,
        *,
        dense: bool = True,
        convolutions: bool = False,  # over the channels at each position, as in PQN
    ) -> None:
        super().__init__(learner)
        self.kinds = (nn.Linear,) * dense + (nn.Conv2d,) * convolutions

    def build(self, network: nn.Module) -> nn.Module:
        latest: Any = None
        for parent, module in list(_in_order(network)):
            if isinstance(module, nn.Linear | nn.Conv2d | nn.LayerNorm):
                latest = module
            elif isinstance(module, nn.ReLU | nn.Tanh) and isinstance(latest, self.kinds):
                parent.insert(list(parent).index(module), nn.LayerNorm(len(latest.weight)))
        return network


def _in_order(parent: Any) -> Iterator[tuple[Any, nn.Module]]:
    for module in parent.children():
        yield parent, module
        yield from _in_order(module)
