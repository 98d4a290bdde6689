"""Where the DQN family's equations are computed. The same methods run on either engine."""

from collections.abc import Callable
from typing import Any

import numpy as np

from crlbench import Array, Spec

from ..replay import Replay


class HostEngine:
    """Equations get NumPy arrays, and run as they are called."""

    def replay(self, capacity: int) -> Replay:
        return Replay(capacity)

    def call(self, method: Callable[..., Any], *arrays: Array) -> Any:
        return method(*arrays)

    def constant(self, array: Array) -> Any:
        """In the form that equations can use."""
        return array

    def forget(self) -> None:
        """Call it when a method will take another branch, or use another constant."""


class DeviceEngine(HostEngine):
    """Equations get tensors, replay stays on the device, and each method is one CUDA graph."""

    def __init__(self, device: str) -> None:
        self.device = device
        self.forget()

    def replay(self, capacity: int) -> Replay:
        from ..device_replay import DeviceReplay

        return DeviceReplay(capacity, self.device)

    def call(self, method: Callable[..., Any], *arrays: Array) -> Any:
        """It waits for the device only if the method gives something back."""
        if method.__name__ not in self.graphs:
            from ..networks.graphs import Graphed

            self.graphs[method.__name__] = Graphed(method, self.device)
        output = self.graphs[method.__name__](*arrays)
        return None if output is None else np.array(output.cpu().numpy())

    def constant(self, array: Array) -> Any:
        import torch

        return torch.tensor(array, device=self.device)

    def forget(self) -> None:
        self.graphs: dict[str, Any] = {}


def engine_for(spec: Spec) -> HostEngine:
    return DeviceEngine(spec.device) if spec.device != "cpu" else HostEngine()
