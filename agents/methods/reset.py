"""Reset: every task is learned from scratch."""

from .method import Method


class Reset(Method):
    needs = "boundaries"

    def begin_task(self, task: int | None) -> None:
        self.learner.start_over()
