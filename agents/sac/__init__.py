"""SAC, and the continual methods built on it."""

from .baselines import Average, Finetune, Reset
from .fame import FameKL, FameWD
from .learner import SAC
from .packnet import PackNet

__all__ = ["SAC", "Average", "FameKL", "FameWD", "Finetune", "PackNet", "Reset"]
