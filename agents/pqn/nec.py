"""Neural episodic control (Pritzel et al., arXiv 1703.01988), as the PTQ paper's baseline.

Q(s, ·) is a blend of the dictionary entries whose keys lie nearest to the network's last hidden
layer. The dictionary learns after every step, and the network by PQN's loss, through the blend.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from crlbench import Array, Spec, Step, UsageError

from ..settings import Count, Fraction, Positive, Presets
from .network import Trace
from .pqn import PQN
from .rollouts import PUBLISHED_CRAFTAX, repeats

EMPTY = -1e4  # is added to an empty entry's similarity, so that it gets no weight


class Dictionary:
    def __init__(
        self, shape: tuple[int, int, int], neighbours: int, temperature: float, device: str
    ):
        entries, width, actions = shape
        self.neighbours, self.temperature, self.device = neighbours, temperature, device
        self.keys = torch.zeros(entries, width, device=device)  # of unit length
        self.values = torch.zeros(entries, actions, device=device)
        self.offsets = torch.full((entries,), EMPTY, device=device)
        self.times = np.zeros(entries, np.int64)  # of the last write
        self.clock = 0

    def look_up(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return Q = Σ_i softmax(cos_i / τ)·V_i, and the nearest entries' cosines and indices."""
        query = functional.normalize(features)
        cosines, nearest = functional.linear(query, self.keys, self.offsets).topk(self.neighbours)
        if cosines.requires_grad and not cosines.is_cpu:
            # The gradient of `topk` is a scatter, whose deterministic form can break a CUDA graph.
            cosines = (query[:, None] * self.keys[nearest]).sum(-1) + self.offsets[nearest]
        weights = (cosines / self.temperature).softmax(1)
        return torch.bmm(weights[:, None], self.values[nearest])[:, 0], cosines, nearest

    def move(self, entries: Array, actions: Array, targets: Array, step_size: float) -> None:
        """V(i, a) ← V(i, a) + α(y − V(i, a)). Environments that meet at an entry share the step."""
        at = self._tensor(entries), self._tensor(actions)
        errors = self._tensor(targets).float() - self.values[at]
        sizes = self._tensor(step_size / repeats(entries, actions)).float()
        self.values.index_put_(at, sizes * errors, accumulate=True)
        self._touch(entries)

    def insert(self, features: Tensor, values: Array) -> None:
        """Write new entries over those that were written longest ago."""
        entries = np.argsort(self.times, kind="stable")[: len(values)]
        at = self._tensor(entries)
        self.keys[at], self.values[at] = functional.normalize(features), self._tensor(values)
        self.offsets[at] = 0
        self._touch(entries)

    def _touch(self, entries: Array) -> None:
        self.clock += 1
        self.times[entries] = self.clock

    def _tensor(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(self.device)


class NEC(PQN):
    has_head = False
    presets: Presets = {
        "images*/paper": {"learning_rate": 1e-5},
        "craftax/quick": {"entries": 2048, "step_size": 0.1, "threshold": 0.9},
        PUBLISHED_CRAFTAX: {"entries": 65_536, "step_size": 0.1, "threshold": 0.9},
    }

    def __init__(
        self,
        spec: Spec,
        *,
        entries: Count = 1024,
        neighbours: Count = 16,
        temperature: Positive = 0.1,  # τ
        step_size: Fraction = 0.3,  # α
        threshold: Fraction = 0.85,  # the cosine above which a state counts as already stored
        **settings: Any,
    ) -> None:
        super().__init__(spec, **settings)
        if entries < (least := max(neighbours, spec.num_envs)):
            raise UsageError(f"entries must be at least neighbours and the environments: {least}.")
        self.step_size, self.threshold = step_size, threshold
        shape = (entries, self.design.units, self.num_actions)
        self.dictionary = Dictionary(shape, neighbours, temperature, spec.device)
        self.parameter_count += entries * (self.design.units + self.num_actions)

    def values(self, inputs: Tensor, trace: Trace | None = None) -> Tensor:
        return self.dictionary.look_up(self.network.forward(inputs))[0]

    def action_values(self, observations: Array) -> Array:
        return self.dictionary.look_up(self.network.infer(observations))[0].cpu().numpy()

    def act(self, observations: Array) -> Array:
        features = self.network.infer(observations)
        found = [part.cpu().numpy() for part in self.dictionary.look_up(features)]
        self.acted_on = features, found
        return self.explore(found[0])

    def record(self, step: Step) -> tuple[Array, ...]:
        features, (values, cosines, nearest) = self.acted_on
        best_next = self.action_values(step.next_observations).max(1)
        targets = step.rewards + self.discounts(step) * best_next
        known = cosines[:, 0] > self.threshold
        if known.any():
            self.dictionary.move(
                nearest[known, 0], step.actions[known], targets[known], self.step_size
            )
        if not known.all():  # a new entry starts from the blend, and from y for the action taken
            values[np.arange(len(values)), step.actions] = targets
            self.dictionary.insert(features[torch.from_numpy(~known)], values[~known])
        return super().record(step)
