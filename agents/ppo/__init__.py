"""The PPO learner, ProgNet, and the continual methods as classes that run on PPO."""

from .. import methods
from ..methods.composition import on_learner
from ..shared.experts import SeparateLearners
from .learner import PPO, Batch
from .prognet import ProgNet

Reset = on_learner(PPO, methods.Reset)
Finetune = on_learner(PPO, methods.Finetune)
MultiHead = on_learner(PPO, methods.MultiHead)
PackNet = on_learner(PPO, methods.PackNet)
Fame = on_learner(PPO, methods.Fame)


class Experts(SeparateLearners, PPO):
    pass


__all__ = ["PPO", "Batch", "Experts", "ProgNet"]
