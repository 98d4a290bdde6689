"""Two methods as a user would write them."""

from learners import parameters
from torch import nn

from crlbench.agents.methods import Finetune


class Anchor(Finetune):
    def __init__(self, learner, strength=0.01):
        super().__init__(learner)
        self.strength, self.old = strength, None

    def end_task(self):
        super().end_task()
        self.old = parameters(self.learner.network)

    def loss(self, batch):
        if self.old is not None:
            pairs = zip(self.learner.network.parameters(), self.old, strict=True)
            return self.strength * sum((w - old).square().sum() for w, old in pairs)


class Own(Finetune):
    """Her own architecture, for any observations."""

    def build(self, network):
        self.body = nn.Sequential(nn.Flatten(), nn.LazyLinear(48), nn.LayerNorm(48), nn.ReLU())
        return nn.Sequential(self.body, nn.Linear(48, self.learner.output_size))
