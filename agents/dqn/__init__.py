"""DQN, and the continual methods built on it."""

from ..probe import FAST, FRESH, META
from .baselines import Finetune, LargeBuffer, MultiHead, Reset
from .fame import Fame, FastAndMeta
from .fame_guided import FameGuided
from .learner import DQN, Batch
from .packnet import PackNet
from .pt_dqn import PTDQN

__all__ = [
    "DQN",
    "FAST",
    "FRESH",
    "META",
    "PTDQN",
    "Batch",
    "Fame",
    "FameGuided",
    "FastAndMeta",
    "Finetune",
    "LargeBuffer",
    "MultiHead",
    "PackNet",
    "Reset",
]
