"""DQN, the agents that change DQN itself, and the methods as classes on DQN."""

from .. import methods
from ..methods.composition import on_learner
from ..shared.experts import SeparateLearners
from ..shared.replay import Transitions as Batch
from .largebuffer import LargeBuffer
from .learner import DQN
from .pt_dqn import PTDQN

Reset = on_learner(DQN, methods.Reset)
Finetune = on_learner(DQN, methods.Finetune)
MultiHead = on_learner(DQN, methods.MultiHead)
PackNet = on_learner(DQN, methods.PackNet)
Fame = on_learner(DQN, methods.Fame)
FameGuided = on_learner(DQN, methods.FameGuided)


class Experts(SeparateLearners, DQN):
    pass


__all__ = ["DQN", "PTDQN", "Batch", "Experts", "LargeBuffer"]
