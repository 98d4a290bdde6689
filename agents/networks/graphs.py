"""Running a learner's update at its fastest: as a CUDA graph, or on the CPU without denormals."""

import contextlib
import gc
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from crlbench import Array

EAGER_CALLS = 3  # before a capture, so that libraries have made their workspaces


@contextlib.contextmanager
def without_denormals() -> Iterator[None]:
    """Adam's moments for dead units decay into denormals, which are many times slower.

    The mode is the thread's, so it must not outlast the block and reach an environment.
    """
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


class Graphed:
    """`function(*tensors)`, called with arrays. It gives one tensor, good until the next call.

    On a GPU it is captured once for each set of shapes, and replayed. So it must change its
    state in place, draw no random numbers, and neither branch on a tensor nor read one. Whoever
    changes what it does, or the tensors that it uses, calls `forget`. A user's class has
    promised none of that, so its functions run eagerly.
    """

    def __init__(self, function: Callable[..., Any], device: str, agent: type = object) -> None:
        self.function, self.device = function, device
        classes = type(getattr(function, "__self__", self)), agent
        self.eager = not all(
            one.__module__.startswith(("crlbench.", "builtins")) for one in classes
        )
        self.forget()

    def forget(self) -> None:
        self.captures: dict[Any, _Capture] = {}

    def __call__(self, *arrays: Array) -> Any:
        if self.device == "cpu":
            with without_denormals():
                return self.function(*(torch.from_numpy(np.asarray(array)) for array in arrays))
        if self.eager:
            return self.function(*(torch.tensor(array, device=self.device) for array in arrays))
        shapes = tuple((array.shape, array.dtype) for array in arrays)
        with torch.cuda.device(self.device):
            if shapes not in self.captures:
                self.captures[shapes] = _Capture(arrays, self.device)
            return self.captures[shapes].run(self.function, arrays)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"captures": {}}


class _Capture:
    def __init__(self, arrays: tuple[Array, ...], device: str) -> None:
        self.inputs = [torch.tensor(array, device=device) for array in arrays]
        self.graph, self.stream, self.calls = torch.cuda.CUDAGraph(), torch.cuda.Stream(), 0

    def run(self, function: Callable[..., Any], arrays: tuple[Array, ...]) -> Any:
        for tensor, array in zip(self.inputs, arrays, strict=True):
            tensor.copy_(torch.from_numpy(np.asarray(array)))
        self.calls += 1
        if self.calls <= EAGER_CALLS:  # real updates, on the stream that the capture will use
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                self.output = function(*self.inputs)
            torch.cuda.current_stream().wait_stream(self.stream)
            return self.output
        if self.calls == EAGER_CALLS + 1:
            gc.collect()  # freeing an older graph during the capture would spoil it
            with torch.cuda.graph(self.graph, stream=self.stream):  # records, and runs nothing
                self.output = function(*self.inputs)
        self.graph.replay()
        return self.output
