"""FAME (arXiv 2603.00903) on PPO: a fast learner for the task in hand, and a meta learner for all.

A task has four stages: probe, choose, learn, integrate.
"""

from typing import Any

import numpy as np
from torch import Tensor
from torch.nn import functional

from crlbench import Array, Spec, Step

from ..meta_buffer import Decay, MetaBuffer, rate_factor
from ..networks.graphs import Graphed
from ..probe import CANDIDATES, FRESH, META, Probe, Selection, choose
from ..replay import Replay
from ..settings import Count, CountOrZero, NonNegative, Positive, Presets
from .learner import PPO, Batch
from .network import SampledPolicy


class Fame(PPO):
    needs = "boundaries"
    presets: Presets = {
        "atari-*": {"meta_rate": 2.5e-4, "kept_pairs": 20_000, "cloning_steps": 48_128},
        "atari-*/quick": {"meta_rate": 1e-3, "kept_pairs": 2000, "cloning_steps": 1024},
        "atari-*/smoke": {"kept_pairs": 64, "cloning_steps": 32, "meta_passes": 1},
    }

    def __init__(
        self,
        spec: Spec,
        *,
        probe_steps: Count = 9600,  # for each candidate; at most a twelfth of a task
        piece_steps: Count = 101,  # of one environment
        selection: Selection = "mean",
        cloning_steps: CountOrZero = 2048,
        cloning_weight: NonNegative = 1.0,  # β
        kept_pairs: Count = 2000,  # from the end of each task
        store_size: Count = 200_000,  # over all tasks
        meta_passes: Count = 10,  # over the store, after each task
        meta_batch_size: Count = 64,
        meta_rate: Positive = 1e-3,
        meta_decay: Decay = "epochs",
        **settings: Any,
    ) -> None:
        super().__init__(spec, **settings)
        if spec.steps_per_task is not None:
            probe_steps = min(probe_steps, spec.steps_per_task // 12)
        self.probe_length = max(probe_steps // spec.num_envs, 1)
        self.piece_steps, self.selection = piece_steps, selection
        self.cloning_steps, self.cloning_weight = cloning_steps, cloning_weight
        self.meta_passes, self.meta_batch_size = meta_passes, meta_batch_size
        self.meta_rate, self.meta_decay = meta_rate, meta_decay

        # self.weights are the fast learner's. The meta learner's value head is never used.
        self.meta = self.trainable(self.network.initial(self.weights_rng))
        self.meta_update = Graphed(self._meta_update, spec.device)
        self.recent = Replay(max(kept_pairs // spec.num_envs, 1))
        self.store = MetaBuffer(store_size)  # of states, and the actions taken
        self.probe: Probe | None = None
        self.choice: int | None = None
        self.cloning_until = 0
        self.integrated = False
        self.parameter_count *= 2

    def begin_task(self, task: int | None) -> None:
        self.integrated, self.choice, self.cloning_until = False, None, 0
        self.restart_schedule(self.spec.steps_per_task)
        if self.store.tasks:
            self.fresh = self.new_weights()
            candidates = self.fresh, self.weights.weights(), self.meta.weights()
            self.candidates = [self.policy_of(weights) for weights in candidates]
            self.probe = Probe(self.spec.num_envs, self.probe_length, self.piece_steps)

    # 1. Probe: each candidate plays. The steps come out of the task, and nothing learns from them.

    def act(self, observations: Array) -> Array:
        if self.probe is None:
            return super().act(observations)
        return self.candidates[self.probe.candidate](observations, self.rng)

    def observe(self, step: Step) -> None:
        if self.probe is None:
            super().observe(step)
            self.recent.add(self.latest_states, step.actions)
            return
        self.steps += self.spec.num_envs
        self.probe.record(step.rewards, step.terminated | step.truncated)
        if self.probe.finished:
            self.warm_up(choose(self.probe.pooled(), self.selection))

    # 2. Choose. Fresh: a new network. Fast: go on. Meta: go on, and clone the meta learner.

    def warm_up(self, choice: int) -> None:
        self.probe, self.choice = None, choice
        if choice == FRESH:
            self.weights.load(self.fresh)
            self.weights.restart_optimiser()
        if choice == META:
            self.cloning_until = self.steps + self.cloning_steps
        probed = self.steps - self.schedule_start
        self.restart_schedule(self.schedule_steps and self.schedule_steps - probed)

    # 3. Learn: L = L_PPO + ½·β·KL(π_meta ‖ π_fast), on the rollouts that begin while cloning.

    def learn(self, states: Array, batch: Batch, *extra: Array) -> None:
        if self.steps - self.rollout_steps < self.cloning_until:
            parts = map(self.storage.restore, np.array_split(states, self.minibatches))
            extra = (np.concatenate([self.candidates[META].logits(part) for part in parts]),)
        super().learn(states, batch, *extra)

    def loss(self, logits: Tensor, values: Tensor, batch: Batch, *extra: Tensor) -> Tensor:
        loss = super().loss(logits, values, batch)
        if not extra:
            return loss
        teacher = extra[0].log_softmax(-1)
        divergence = (teacher.exp() * (teacher - logits.log_softmax(-1))).sum(-1).mean()
        return loss + self.cloning_weight / 2 * divergence

    # 4. Integrate: L = mean over tasks of E[−log π_meta(a|s)], on the kept pairs.

    def end_task(self) -> None:
        self.integrated = True
        if not self.recent:  # the task ended during the probe
            return
        self.store.add([np.concatenate(column)[None] for column in self.recent.in_order()])
        self.recent.clear()
        self.meta.restart_optimiser()
        total = self.meta_passes * max(len(self.store) // self.meta_batch_size, 1)
        batches = self.store.batches(self.meta_batch_size, [self.rng])
        for update in range(total):
            states, actions = next(batches)
            rate = self.meta_rate * rate_factor(self.meta_decay, update / total)
            self.meta_update(np.array(rate, np.float32), self.inputs(states[0]), actions[0])
        if not self.meta.flat.isfinite().all():
            raise FloatingPointError(
                f"The meta learner diverged; lower meta_rate={self.meta_rate}."
            )
        self.updates += total

    def _meta_update(self, rate: Tensor, inputs: Tensor, actions: Tensor) -> Tensor:
        loss = functional.cross_entropy(self.network(inputs, [self.meta.views])[0], actions)
        loss.backward()
        self.meta.descend(rate)
        return loss.detach()

    def policy(self, task: int | None) -> SampledPolicy:
        """The fast learner during a task, and the meta learner once it has integrated it."""
        return self.policy_of((self.meta if self.integrated else self.weights).weights())

    def diagnostics(self) -> dict[str, str]:
        return {} if self.choice is None else {"warm_up": CANDIDATES[self.choice]}
