"""Any PyTorch module as a network, on any device, with autograd for its backward pass."""

import copy
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn

from crlbench import Array

from .anatomy import activations
from .binding import Binding, arrays_of
from .flat import FlatWeights, as_tensor
from .graphs import without_denormals
from .layers import Head
from .network import EPSILON


class TorchNetwork(FlatWeights):
    """It answers arrays with arrays, and tensors with tensors.

    `inputs` turns states into what the module takes.
    """

    by_hand = False

    def __init__(
        self,
        module: nn.Module,
        inputs: Callable[[Tensor], Tensor],
        device: str,
        epsilon: float = EPSILON,
    ) -> None:
        super().__init__(arrays_of(module), device, epsilon)
        self.module, self.inputs = module.to(device).eval(), inputs
        self.binding = Binding(module, self.flat)
        layers = [one for one in module.modules() if list(one.parameters(recurse=False))]
        heads = [one for one in layers if isinstance(one, Head)] or layers[-1:]
        held = {id(weight) for head in heads for weight in head.parameters(recurse=False)}
        self.head = [name for name, weight in module.named_parameters() if id(weight) in held]
        self.pending: Tensor | None = None

    def modules(self) -> list[nn.Module]:
        self.bindings = [self.binding]  # from now on, a method may change it
        return [self.module]

    def __call__(self, states: Any) -> Any:
        self.sync()
        with torch.no_grad():
            return _like(states, self.module(self.inputs(self._tensor(states))))

    def outputs(self, states: Any) -> Tensor:
        """For a loss that goes to `minimise`. Only here is the module in training mode."""
        self.sync()
        for binding in self.bindings:
            binding.module.train()
        with torch.enable_grad():
            outputs = self.module(self.inputs(self._tensor(states)))
        for binding in self.bindings:
            binding.module.eval()
        return outputs

    def minimise(
        self, loss: Tensor, rate: Any, max_norm: float | None = None, gradient: Tensor | None = None
    ) -> None:
        self.binding.clear_gradients()
        loss.backward(gradient)
        self.binding.move_gradients(self.gradient, "gradient")
        with without_denormals():
            self.step(rate, max_norm)

    def forward(self, states: Any) -> Any:
        self.pending = self.outputs(states)
        return _like(states, self.pending.detach())

    def descend(self, gradient: Any, rate: Any) -> None:
        assert self.pending is not None, "descend follows forward"
        outputs, self.pending = self.pending, None
        self.minimise(outputs, rate, gradient=self._tensor(gradient).float())

    @torch.no_grad()
    def hidden(self, states: Any) -> list[Array]:
        layers = activations(self.module, self.inputs(self._tensor(states)))
        return [layer.flatten(0, -2).cpu().numpy() for layer in layers]

    def copy(self, weights: Array | None = None) -> Self:
        module = copy.deepcopy(self.module, _hooks(self.module))
        other = type(self)(module, self.inputs, self.device, self.epsilon)
        if weights is not None:
            other.load(weights)
        return other

    def _tensor(self, array: Any) -> Tensor:
        return array if isinstance(array, Tensor) else as_tensor(array, self.device)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.binding.attach(self.flat)


def _like(given: Any, outputs: Tensor) -> Any:
    return outputs if isinstance(given, Tensor) else outputs.cpu().numpy()


def _hooks(module: nn.Module) -> dict[int, Any]:
    """For `deepcopy`, so that a hook which is a method's does not copy that method's learner."""
    hooks = [h for one in module.modules() for h in one._forward_hooks.values()]
    return {id(hook): hook for hook in hooks}
