"""Continual methods. Each is written once, and the suite picks the learner under it."""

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
    "FAST",
    "FRESH",
    "META",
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
