"""Continual methods. Each is written once, and the suite picks the learner under it."""

import importlib
from typing import Any

from .clear import CLEAR
from .clonex import ClonEx
from .fame import Fame, FameKL, FastAndMeta
from .fame_guided import FameGuided
from .fame_wd import FameWD
from .finetune import Finetune
from .method import Method
from .multihead import MultiHead
from .packnet import PackNet
from .probe import FAST, FRESH, META
from .reset import Reset

__all__ = [
    "CLEAR",
    "FAST",
    "FRESH",
    "META",
    "ClonEx",
    "Fame",
    "FameGuided",
    "FameKL",
    "FameWD",
    "FastAndMeta",
    "Finetune",
    "Method",
    "MultiHead",
    "PackNet",
    "Reset",
]

# These load late, since they import PyTorch, which the compiled DQN does without.
_HOMES = {
    "ClonExSAC": "clonex_sac",
    "ContinualBackprop": "continual_backprop",
    "EWC": "ewc",
    "L2": "l2",
    "L2Init": "l2_init",
    "LayerNorm": "layer_norm",
    "MAS": "mas",
    "ReDo": "redo",
    "ShrinkPerturb": "shrink_perturb",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
