"""Keeping a PyTorch module's parameters inside a network's flat vector."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.dlpack import from_dlpack

from crlbench import Array

from .network import ALIGNMENT


def tensors_of(module: nn.Module) -> dict[str, Tensor]:
    """Its parameters, then any running statistics, which a target network must also copy."""
    buffers = {name: x for name, x in module.named_buffers() if x.is_floating_point()}
    return dict(module.named_parameters()) | buffers


def arrays_of(module: nn.Module) -> dict[str, Array]:
    """With the axes of each in the order that they have in memory."""
    return {
        name: x.detach().permute(_memory_order(x)).cpu().numpy()
        for name, x in tensors_of(module).items()
    }


def is_like(module: nn.Module, plain: nn.Module) -> bool:
    """Whether it differs from the plain module only in the values of its weights."""

    def outline(one: nn.Module) -> list[Any]:
        layers = [(type(x), x.extra_repr(), "forward" in vars(x)) for x in one.modules()]
        return layers + [(x.shape, x.stride(), x.dtype) for x in tensors_of(one).values()]

    hooked = _is_hooked(module.parameters(), module.modules())
    return outline(module) == outline(plain) and not hooked


def _is_hooked(tensors: Iterable[Tensor], layers: Iterable[nn.Module]) -> bool:
    return any(x._backward_hooks for x in tensors) or any(
        x._forward_hooks or x._forward_pre_hooks or x._backward_hooks for x in layers
    )


def _memory_order(x: Tensor) -> list[int]:
    return sorted(range(x.ndim), key=lambda axis: -x.stride()[axis])


def _weightless(layers: Sequence[nn.Module]) -> list[type]:
    return [type(layer) for layer in layers if not layer._parameters]


class Binding:
    """The module is the `index`-th of `stacked`, whose tensors lie side by side in the vector."""

    def __init__(self, module: nn.Module, flat: Any, index: int = 0, stacked: int = 1) -> None:
        self.module, self.tensors = module, list(tensors_of(module).values())
        self.layers, self.places, start = list(module.modules()), [], 0
        for x in self.tensors:
            part = slice(start + index * x.numel(), start + (index + 1) * x.numel())
            self.places.append((part, x.shape, torch.empty_like(x, device="meta").stride()))
            start += stacked * x.numel() + -stacked * x.numel() % ALIGNMENT
        self.learning = [isinstance(x, nn.Parameter) for x in self.tensors]
        self.attach(flat)

    def views(self, vector: Any) -> list[Tensor]:
        """Of any vector that is laid out as the weights are, shaped like the module's tensors."""
        # Each gets a storage of its own, so that saving or copying one takes no others along.
        return [
            from_dlpack(vector[part]).as_strided(shape, steps) for part, shape, steps in self.places
        ]

    def attach(self, flat: Any) -> None:
        self.size, self.homes = len(flat), self.views(flat)
        self.targets: dict[str, tuple[Any, list[Tensor]]] = {}
        for tensor, home in zip(self.tensors, self.homes, strict=True):
            tensor.data = home
        self.tables: list[dict[str, Any]] = []
        self.members: list[int] | None = None

    def _index(self) -> None:
        """Walking the module at every call would cost more than a pass through it."""
        self.tensors = list(tensors_of(self.module).values())
        if len(self.tensors) != len(self.homes):
            raise ValueError("A network's layers can be added or removed only in build().")
        before, self.layers = self.layers, list(self.module.modules())
        if _weightless(before) != _weightless(self.layers):
            raise ValueError("A network's layers can be exchanged only in build().")
        self.tables = [
            table for x in self.layers for table in (x._modules, x._parameters, x._buffers)
        ]
        self.members = [id(x) for members in self.tables for x in members.values()]

    def is_hooked(self) -> bool:
        return _is_hooked(self.tensors, self.layers)

    def sync(self) -> bool:
        """Bring back any tensor that was replaced, as by `w.data = ...` or a new layer.

        Gives whether `requires_grad` has changed.
        """
        if [id(x) for members in self.tables for x in members.values()] != self.members:
            self._index()
        for tensor, home in zip(self.tensors, self.homes, strict=True):
            if tensor.data_ptr() != home.data_ptr():
                if tensor.shape != home.shape:
                    raise ValueError("A network's layers can be resized only in build().")
                tensor.data = home.copy_(tensor.data)
        before, self.learning = self.learning, [x.requires_grad for x in self.tensors]
        return before != self.learning

    def frozen(self) -> Array:
        return self.flatten([not learning for learning in self.learning]) > 0

    def flatten(self, values: Sequence[Any]) -> Array:
        """From a tensor or a number for each of its first tensors, with zeros elsewhere."""
        flat = np.zeros(self.size, np.float32)
        for view, value in zip(self.views(flat), values, strict=False):
            view.copy_(torch.as_tensor(value).detach())
        return flat

    def clear_gradients(self) -> None:
        for tensor in self.tensors:
            tensor.grad = None

    def move_gradients(self, vector: Any, name: str, but: int | None = None) -> None:
        """From autograd into the network's vector of this name, for all tensors `but` one."""
        if self.targets.get(name, [None])[0] is not vector:
            self.targets[name] = vector, self.views(vector)
        for i, (tensor, target) in enumerate(zip(self.tensors, self.targets[name][1], strict=True)):
            if i != but:
                target.zero_() if tensor.grad is None else target.copy_(tensor.grad)
            tensor.grad = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"homes": None, "targets": None, "tables": None}
