"""Progressive networks (Rusu et al., 2016) on PPO."""

import copy
from typing import Any

from torch import Tensor

from crlbench import Policy, Spec

from .learner import PPO
from .network import Pieces, joined


class Laterals(Pieces):
    """h_l^k = f(W_l^k·h_{l−1}^k + Σ_{j<k} U_l^{kj}·h_{l−1}^j), with U and W as one matrix."""

    earlier: list[Pieces]  # the frozen columns' layers, kept out of this module's parameters

    def through(self, piece: Tensor) -> Tensor:
        hidden, past_first = [piece] * (len(self.earlier) + 1), False
        for layers in zip(*self.earlier, self, strict=True):
            if past_first and hasattr(layers[0], "weight"):
                hidden = [joined(hidden[: k + 1], -1) for k in range(len(hidden))]
            hidden = [layer(x) for layer, x in zip(layers, hidden, strict=True)]
            past_first |= hasattr(layers[0], "weight")
        return joined(hidden, -1)


class ProgNet(PPO):
    """Each new task trains a new column, which also reads the frozen columns before it.

    A revisit trains only the task's heads, since later columns depend on the rest.
    """

    needs = "task-id"

    def __init__(self, spec: Spec, **settings: Any) -> None:
        super().__init__(spec, **settings)
        self.columns: list[Any] = []  # by task
        # The first column is the network that PPO has just initialised.
        self.add_column(self.online.module)

    def add_column(self, module: Any) -> None:
        for i, tower in enumerate(module.towers):
            tower[0] = Laterals(*tower[0])
            before = [Pieces(*column.module.towers[i][0]) for column in self.columns]
            tower[0].earlier = [one.requires_grad_(False) for one in copy.deepcopy(before)]
            if self.architecture.strides:  # CompoNet's code has no ReLU after this dense layer
                del tower[-1]
        self.online = self.network_of(module)
        self.columns.append(self.online)

    def begin_task(self, task: int) -> None:
        if task == len(self.columns):  # tasks are numbered by their first visits
            wider = copy.copy(self.architecture)
            wider.towers = [
                [first, *((*outer, inputs * (task + 1)) for *outer, inputs in later)]
                for first, *later in wider.towers
            ]
            self.add_column(wider.module(wider.initial(self.weights_rng)))
            self.parameter_count += self.online.count
        elif self.steps:
            self.online = self.columns[task]
            self.online.restrict(self.online.mask(*self.online.head))
        self.forget_graphs()
        self.start_task()

    def policy(self, task: int | None) -> Policy:
        """A task not yet seen gets the newest column."""
        assert task is not None
        return self.policy_from(self.columns[min(task, len(self.columns) - 1)].copy())
