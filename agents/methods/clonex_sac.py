"""ClonEx-SAC as published: ClonEx with a head for each task, and the best old head exploring."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import kl_divergence

from crlbench import Array, Policy, Step

from ..shared.torch_view import Batch
from .clonex import ClonEx
from .multihead import Heads


class ClonExSAC(ClonEx):
    learners = ("sac",)

    def __init__(self, learner: Any, **settings: Any) -> None:
        super().__init__(learner, **settings)
        self.heads = Heads(learner)
        learner.parameter_count += self.heads.extra_parameters
        self.guides: dict[int, Any] = {}  # the actor with the head of each task seen so far
        self.old_heads: dict[int, dict[str, Tensor]] = {}

    def begin_task(self, task: Any) -> None:
        learner, online = self.learner, self.learner.online
        online.load(self.heads.switch(online.weights(), task))
        self.guides = {i: online.copy(self.heads.fitted(online.weights(), i)) for i in self.kept}
        self.returns: dict[int, list[float]] = {i: [] for i in self.guides}
        self.episode_return = 0.0
        names = [name for name, _ in learner.network.named_parameters()]
        for i, guide in self.guides.items():
            parts = zip(names, learner.parameters_of(guide.weights()), learner.in_head, strict=True)
            self.old_heads[i] = {name: weight.clone() for name, weight, head in parts if head}
        super().begin_task(task)

    # Cloning: each kept state goes through its own task's head.

    def clone(self) -> None:
        """That is left to `loss`, since the learner's own rehearsal knows only one head."""

    def loss(self, batch: Batch) -> Tensor | None:
        if not (self.kept and self.strength):
            return None
        learner, terms = self.learner, []
        for task in self.kept:
            kept = Batch(learner, self.draw_from(task))
            outputs = torch.func.functional_call(learner.network, self.old_heads[task], kept.states)
            pair = learner.distribution_of(kept.outputs), learner.distribution_of(outputs)
            terms.append(kl_divergence(*pair))
        return self.strength * torch.cat(terms).mean()

    # Exploring: in the warm-up, each old head plays an episode, and then the best so far plays.

    def guide(self) -> int | None:
        if not self.guides or self.learner.task_steps >= self.learner.warm_up_steps:
            return None
        return max(self.guides, key=lambda i: float(np.mean(self.returns[i] or np.inf)))

    def act(self, observations: Array) -> Array:
        if (guide := self.guide()) is None:
            return super().act(observations)
        return self.learner.play(self.guides[guide], observations)

    def observe(self, step: Step) -> None:
        if (guide := self.guide()) is not None:
            self.episode_return += step.rewards[0]
            if step.terminated[0] or step.truncated[0]:
                self.returns[guide].append(self.episode_return)
                self.episode_return = 0.0

    def policy(self, task: Any) -> Policy:
        return self.learner.policy_of(self.heads.fitted(self.learner.online.weights(), task))
