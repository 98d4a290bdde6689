"""The hidden units of any module: where they are, what they output, and redrawing them."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from .layers import Conv

ACTIVATIONS = nn.ReLU, nn.LeakyReLU, nn.ELU, nn.GELU, nn.SiLU, nn.Mish, nn.Tanh, nn.Sigmoid
WEIGHTED = nn.Linear, nn.Conv2d


@dataclass(frozen=True)
class HiddenLayer:
    """The units of one activation module. A convolution's filter is one unit."""

    network: nn.Module
    incoming: Any  # the layer whose outputs they are
    outgoing: list[Any]  # the layers that read them
    norm: nn.LayerNorm | None = None  # between `incoming` and the activation

    @property
    def size(self) -> int:
        return len(self.incoming.weight)

    @property
    def channels_first(self) -> bool:
        return isinstance(self.incoming, nn.Conv2d) and not isinstance(self.incoming, Conv)

    def readers(self, layer: Any) -> Tensor:
        """The unit behind each input of an outgoing layer."""
        inputs = torch.arange(count := layer.weight.shape[1], device=layer.weight.device)
        return inputs // (count // self.size) if self.channels_first else inputs % self.size


@contextlib.contextmanager
def _watching(network: nn.Module, kinds: Any, hook: Callable[..., Any]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for module in network.modules():
            if isinstance(module, kinds):
                stack.enter_context(module.register_forward_hook(hook))
        yield


def activations(network: nn.Module, inputs: Any) -> list[Tensor]:
    pieces: defaultdict[nn.Module, list[Tensor]] = defaultdict(list)
    latest: list[nn.Module] = []

    def note(module: nn.Module, _: Any, outputs: Tensor) -> None:
        if isinstance(module, WEIGHTED):
            latest[:] = [module]
        elif latest:
            planes = isinstance(latest[0], nn.Conv2d) and not isinstance(latest[0], Conv)
            pieces[latest.pop()].append(outputs.movedim(1, -1) if planes else outputs)

    with _watching(network, ACTIVATIONS + WEIGHTED, note):
        network(inputs)
    return [torch.cat(parts) for parts in pieces.values()]


def hidden_layers(network: nn.Module, inputs: Tensor) -> list[HiddenLayer]:
    """Found by a pass that cuts the graph after each layer, so that inputs show their sources."""
    read: dict[nn.Module, Tensor] = {}
    cuts: dict[nn.Module, Tensor] = {}
    hidden: dict[nn.Module, None] = {}
    norms: dict[nn.Module, nn.LayerNorm] = {}

    def cut(module: nn.Module, given: tuple[Tensor, ...], outputs: Tensor) -> Tensor | None:
        if isinstance(module, WEIGHTED):
            read[module], cuts[module] = given[0], outputs.detach().requires_grad_()
            return cuts[module].clone()
        for latest in list(cuts)[-1:]:
            if not isinstance(module, nn.LayerNorm):
                hidden[latest] = None
            elif latest not in hidden and module.normalized_shape == cuts[latest].shape[-1:]:
                norms[latest] = module
        return None

    def reads(layer: nn.Module, source: nn.Module) -> bool:
        if not read[layer].requires_grad:
            return False
        total = read[layer].sum()
        found = torch.autograd.grad(total, cuts[source], retain_graph=True, allow_unused=True)
        return found[0] is not None

    with torch.enable_grad():
        with _watching(network, (*ACTIVATIONS, *WEIGHTED, nn.LayerNorm), cut):
            network(inputs)
        return [
            HiddenLayer(network, one, [x for x in read if reads(x, one)], norms.get(one))
            for one in hidden
        ]


@torch.no_grad()
def redraw(
    layer: HiddenLayer, units: Any, fresh: Sequence[Tensor], moments: Iterable[Sequence[Tensor]]
) -> None:
    """`fresh` and each of `moments` have a tensor for each of the network's parameters."""
    place = {id(weight): i for i, weight in enumerate(layer.network.parameters())}
    sources = [one for one in (layer.incoming, layer.norm) if one is not None]
    weights = [one.weight for one in sources if one.weight is not None]
    biases = [one.bias for one in sources if one.bias is not None]
    chosen = torch.zeros(layer.size, dtype=torch.bool, device=weights[0].device)
    chosen[units] = True
    parts: list[tuple[Tensor, Any]] = [(x, chosen) for x in weights + biases]
    parts += [(one.weight, (slice(None), chosen[layer.readers(one)])) for one in layer.outgoing]
    for tensor, index in parts:
        for held in (tensor, *(moment[place[id(tensor)]] for moment in moments)):
            held[index] = 0
    for weight in weights:
        weight[chosen] = fresh[place[id(weight)]][chosen]
