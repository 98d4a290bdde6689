"""The SAC learner, Average, and the continual methods as classes that run on SAC."""

from .. import methods
from ..methods.composition import on_learner
from ..shared.experts import SeparateLearners
from .average import Average
from .learner import SAC

Reset = on_learner(SAC, methods.Reset)
Finetune = on_learner(SAC, methods.Finetune)
PackNet = on_learner(SAC, methods.PackNet)
FameKL = on_learner(SAC, methods.FameKL)
FameWD = on_learner(SAC, methods.FameWD)


class Experts(SeparateLearners, SAC):
    pass


__all__ = ["SAC", "Average", "Experts"]
