"""The learner with networks: a convolutional trunk, a transient head, and a permanent head.

The TD loss trains the trunk and T's head. Consolidation trains only P's head. The trunk is
shared, so P's values also drift as T learns.
"""

import copy
import hashlib
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from crlbench import Array, Spec, Step, UsageError

from ..losses import taken
from ..networks import Encoding
from ..networks.anatomy import activations
from ..shared import plasticity
from ..shared.replay import Replay
from ..shared.torch_view import RECENT_STEPS
from .learner import Guard, Values


@dataclass(frozen=True)
class Design:
    filters: tuple[int, ...]
    pool: bool
    units: tuple[int, ...]
    optimiser: Literal["adam", "sgd"]
    batch_size: int
    replay_size: int
    update_every: int
    target_every: int | None


class TwoHeads(nn.Module):
    def __init__(self, spec: Spec, design: Design, outputs: int, has_permanent: bool) -> None:
        super().__init__()
        space = spec.observation_space
        if not isinstance(space, spaces.Box) or len(space.shape) != 3:
            raise UsageError(f"These networks need images, not {space}.")
        self.encoding = Encoding(space)
        height, width, channels = self.encoding.shape
        self.trunk = nn.Sequential()
        for i, filters in enumerate(design.filters):
            self.trunk.append(nn.Conv2d(channels, filters, 2))
            height, width, channels = height - 1, width - 1, filters
            if design.pool and i == 0:  # before the ReLU, with which it commutes, to save work
                self.trunk.append(nn.MaxPool2d(2))
                height, width = height // 2, width // 2
            self.trunk.append(nn.ReLU(inplace=True))
        if min(height, width) < 1:
            raise UsageError(f"Images of shape {space.shape} are too small for these filters.")
        self.trunk.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        sizes = [height * width * channels, *design.units, outputs]
        self.transient = _head(sizes)
        self.permanent = _head(sizes) if has_permanent else None

    def embed(self, observations: Array) -> Tensor:
        x = torch.from_numpy(observations.astype(np.float32))
        if self.encoding.kind == "pixels":
            x /= 255
        x = x if self.encoding.channels_first else x.permute(0, 3, 1, 2)
        return self.trunk(x).permute(0, 2, 3, 1).flatten(1)

    def forward(self, observations: Array) -> Tensor:
        """P + T, with gradients through T alone."""
        embedded = self.embed(observations)
        if self.permanent is None:
            return self.transient(embedded)
        with torch.no_grad():
            permanent = self.permanent(embedded)
        return permanent + self.transient(embedded)

    @torch.no_grad()
    def values(self, observations: Array) -> Array:
        return self(observations).numpy()


def _head(sizes: list[int]) -> nn.Sequential:
    """Dense layers: ReLU, except for a tanh before the output."""
    head = nn.Sequential()
    for i in range(len(sizes) - 2):
        head.append(nn.Linear(sizes[i], sizes[i + 1]))
        head.append(nn.Tanh() if i == len(sizes) - 3 else nn.ReLU())
    return head.append(nn.Linear(sizes[-2], sizes[-1]))


class NetworkLearner:
    """Learns from replay. An observation that repeats within a batch is computed only once."""

    CONSOLIDATION_BATCHES = 100

    def __init__(
        self,
        spec: Spec,
        design: Design,
        outputs: int,
        has_permanent: bool,
        learning_rate: float,
        rng: np.random.Generator,
    ) -> None:
        self.design, self.discount, self.learning_rate = design, spec.discount, learning_rate
        self.outputs, self.rng = outputs, rng
        self.network = TwoHeads(spec, design, outputs, has_permanent)
        self._initialise(self.network)
        self.target = copy.deepcopy(self.network) if design.target_every else None
        self.permanent_optimiser: torch.optim.Optimizer | None = None
        self.replay, self.guard = Replay(design.replay_size), Guard()
        self.parameter_count = sum(weights.numel() for weights in self.network.parameters())
        self.steps = self.updates = 0
        self.gauge = plasticity.Gauge()
        self.measuring_rng = np.random.default_rng([spec.seed, 2])
        self.start_task()

    def values(self, observations: Array) -> Array:
        return self.network.values(observations)

    def frozen(self) -> Values:
        return copy.deepcopy(self.network).values

    def learn(self, step: Step) -> None:
        pair = np.stack([step.observations, step.next_observations], axis=1)
        keys = np.array([[_key(observation) for observation in pair[0]]])
        self.replay.add(pair, keys, step.actions, step.rewards, step.terminated)
        self.guard.note(step.rewards.item())
        self.steps += 1
        design = self.design
        if self.steps % design.update_every == 0 and len(self.replay) >= design.batch_size:
            self._update(*self.replay.sample(design.batch_size, self.rng))
        if design.target_every and self.steps % design.target_every == 0:
            self._sync()

    def _update(
        self, pairs: Array, keys: Array, actions: Array, rewards: Array, terminated: Array
    ) -> None:
        """L = mean (r + γ·max_a V_target(s′, a) − V(s, a))², where V = P + T."""
        if self.target is None:
            values, next_values = _once_each(self.network, pairs, keys).unbind(1)
        else:
            values = _once_each(self.network, pairs[:, 0], keys[:, 0])
            with torch.no_grad():
                next_values = _once_each(self.target, pairs[:, 1], keys[:, 1])
        targets = rewards + self.discount * ~terminated * next_values.detach().numpy().max(-1)
        errors = torch.from_numpy(targets).float() - self._taken(values, actions)
        due = self.gauge.is_due(len(errors))
        self._descend(self.optimiser, errors, "learning_rate", self.learning_rate, due)

    @torch.no_grad()
    def _measure(self) -> None:
        """Measure plasticity. Call it after the backward pass, and before the optimiser's step."""
        pairs, keys, *_ = self.replay.sample(plasticity.STATES, self.measuring_rng, RECENT_STEPS)
        _, first, places = np.unique(keys[:, 0], return_index=True, return_inverse=True)
        layers = [
            (layer if layer.ndim == 2 else layer.abs().mean((1, 2))).numpy()[places]
            for layer in activations(self.network, pairs[first, 0])
        ]
        weights = torch.cat([x.ravel() for x in self.network.parameters()])
        slopes = [x.grad.ravel() for x in self.network.parameters() if x.grad is not None]
        self.gauge.latest = plasticity.signs(layers, weights.norm(), torch.cat(slopes).norm())

    def fit_permanent(self, observations: Array, actions: Array, rate: float) -> None:
        """L = mean (y − P(s, a))² on random batches, with y = P_old + T."""
        network, size = self.network, self.design.batch_size
        assert network.permanent is not None
        if self.permanent_optimiser is None:
            self.permanent_optimiser = self._optimiser([network.permanent], rate)
        visits = self.rng.integers(len(actions), size=(self.CONSOLIDATION_BATCHES, size))
        keys = [_key(observations[visit]) for visit in visits.flat]
        _, first, places = np.unique(keys, return_index=True, return_inverse=True)
        with torch.no_grad():
            parts = np.array_split(visits.flat[first], -(-len(first) // size))
            embedded = torch.cat([network.embed(observations[part]) for part in parts])
            targets = network.permanent(embedded) + network.transient(embedded)
        for rows, played in zip(torch.from_numpy(places).split(size), actions[visits], strict=True):
            errors = self._taken(targets[rows] - network.permanent(embedded[rows]), played)
            self._descend(self.permanent_optimiser, errors, "permanent_rate", rate)

    def decay(self, factor: float) -> None:
        """Parameter decay: a head of L layers shrinks its output by about λᴸ."""
        if factor == 0:  # a head of zeros could never learn
            self._initialise(self.network.transient)
        else:
            for weights in self.network.transient.parameters():
                weights.detach().mul_(factor)
        self._sync()

    def start_task(self) -> None:
        self.replay.clear()
        learning = [self.network.trunk, self.network.transient]
        self.optimiser = self._optimiser(learning, self.learning_rate)
        self._sync()

    def _taken(self, values: Tensor, actions: Array) -> Tensor:
        if self.outputs == 1:
            return values[:, 0]
        return taken(values, torch.from_numpy(actions.astype(np.int64)))

    def _descend(
        self,
        optimiser: torch.optim.Optimizer,
        errors: Tensor,
        setting: str,
        rate: float,
        measure: bool = False,
    ) -> None:
        loss = errors.square().mean()
        self.guard.check(loss.item() ** 0.5, setting, rate)
        loss.backward()
        if measure:
            self._measure()
        optimiser.step()
        optimiser.zero_grad()
        self.updates += 1

    def _optimiser(self, parts: list[nn.Sequential], rate: float) -> torch.optim.Optimizer:
        kind = torch.optim.Adam if self.design.optimiser == "adam" else torch.optim.SGD
        return kind([weights for part in parts for weights in part.parameters()], rate, fused=True)

    def _sync(self) -> None:
        if self.target is not None:
            self.target.load_state_dict(self.network.state_dict())

    def _initialise(self, module: nn.Module) -> None:
        """Xavier-uniform convolutions, N(0, 0.01²) dense weights, and zero biases."""
        generator = torch.Generator().manual_seed(int(self.rng.integers(2**63)))
        for layer in module.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.xavier_uniform_(layer.weight, generator=generator)
            elif isinstance(layer, nn.Linear):
                nn.init.normal_(layer.weight, 0, 0.01, generator)
            else:
                continue
            assert layer.bias is not None
            nn.init.zeros_(layer.bias)


def _key(observation: Array) -> int:
    return int.from_bytes(hashlib.sha256(observation.tobytes()).digest()[:8], signed=True)


def _once_each(network: TwoHeads, observations: Array, keys: Array) -> Tensor:
    """The network's outputs, [*keys.shape, output], from one pass over each distinct key."""
    _, first, places = np.unique(keys.ravel(), return_index=True, return_inverse=True)
    outputs = network(observations[np.unravel_index(first, keys.shape)])
    return outputs.index_select(0, torch.from_numpy(places)).view(*keys.shape, -1)
