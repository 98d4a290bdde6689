"""Finetune: one network throughout, with the last task's experience dropped at each boundary."""

from typing import Annotated, Any

from ..settings import On
from .method import Method


class Finetune(Method):
    needs = "boundaries"
    reset_heads = False

    def __init__(
        self,
        learner: Any,
        *,
        reset_heads: Annotated[bool, On("ppo")] = False,  # as CompoNet's and FAME's code does
    ) -> None:
        super().__init__(learner)
        self.reset_heads = reset_heads

    def begin_task(self, task: int | None) -> None:
        if self.reset_heads and self.learner.steps:
            self.learner.online.load(self.learner.with_new_heads())
        self.learner.start_task()
