"""PackNet (Mallya and Lazebnik, 2018) on SAC's actor, with FAME's schedule. Critics start anew."""

from typing import Any

from crlbench import Policy, Spec, Step

from ..heads import Heads
from ..ownership import Packing, prune_step
from ..settings import Fraction
from .learner import SAC


class PackNet(SAC):
    needs = "task-id"

    def __init__(
        self,
        spec: Spec,
        *,
        prune_at: Fraction = 0.8,  # of a first visit; the rest retrains the share that is kept
        **settings: Any,
    ) -> None:
        super().__init__(spec, **settings)
        self.prune_after = prune_step(spec, prune_at)
        actor, trunk = self.actor, range(len(self.hidden))
        head = actor.mask(f"w{len(trunk)}", f"b{len(trunk)}")
        heads = Heads(head, lambda: actor.flatten(self.new_actor()), spec.num_tasks)
        parts = ([actor.parts[f"{kind}{layer}"] for layer in trunk] for kind in "wb")
        self.packing = Packing(actor, heads, *parts)
        self.parameter_count += heads.extra_parameters

    def begin_task(self, task: int) -> None:
        self.packing.begin(task)
        self.restart(self.actor.weights())
        self.warm_up_again()

    def observe(self, step: Step) -> None:
        super().observe(step)
        if self.task_steps == self.prune_after:
            self.packing.prune()

    def policy(self, task: int | None) -> Policy:
        assert task is not None
        return self.policy_of(self.packing.weights_for(task))
