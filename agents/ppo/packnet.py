"""PackNet (Mallya and Lazebnik, 2018) on PPO, with CompoNet's schedule of pruning."""

from typing import Any

from crlbench import Spec, Step

from ..ownership import Packing, prune_step
from ..settings import Fraction
from .baselines import new_heads
from .learner import PPO
from .network import SampledPolicy


class PackNet(PPO):
    """Each task trains the free weights, keeps its share of them, and freezes it for good."""

    needs = "task-id"

    def __init__(
        self,
        spec: Spec,
        *,
        prune_at: Fraction = 0.8,  # of a first visit; the rest retrains the share that is kept
        **settings: Any,
    ) -> None:
        super().__init__(spec, **settings)
        # Between two rollouts if it can, so that each rollout comes from one policy.
        steps = prune_step(spec, prune_at)
        self.prune_after = steps - steps % self.rollout_steps or steps + -steps % spec.num_envs
        layers, biases = (
            [self.weights.parts[f"{name}.{kind}"] for name in self.network.trunk]
            for kind in ("weight", "bias")
        )
        self.packing = Packing(self.weights, new_heads(self), layers, biases)
        self.parameter_count += self.packing.heads.extra_parameters

    def begin_task(self, task: int) -> None:
        self.packing.begin(task)
        self.prune_step = self.steps + self.prune_after
        self.restart()

    def observe(self, step: Step) -> None:
        super().observe(step)
        if self.steps == self.prune_step:
            self.packing.prune()

    def policy(self, task: int | None) -> SampledPolicy:
        assert task is not None
        return self.policy_of(self.packing.weights_for(task))
