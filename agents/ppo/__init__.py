"""PPO, and the continual methods built on it."""

from .baselines import Finetune, MultiHead, Reset
from .fame import Fame
from .learner import PPO, Batch
from .packnet import PackNet
from .prognet import ProgNet

__all__ = ["PPO", "Batch", "Fame", "Finetune", "MultiHead", "PackNet", "ProgNet", "Reset"]
