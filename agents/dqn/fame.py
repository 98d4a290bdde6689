"""FAME (arXiv 2603.00903) on DQN: a fast learner for the task in hand, and a meta learner for all.

A task has four stages: probe, choose, learn, integrate.
"""

from typing import Any

import numpy as np

from crlbench import Array, Policy, Spec, Step

from ..losses import cross_entropy, one_hot, softmax
from ..meta_buffer import Decay, MetaBuffer, rate_factor
from ..probe import CANDIDATES, FRESH, META, Probe, Selection, choose
from ..replay import Replay
from ..settings import Count, CountOrZero, NonNegative, Positive, Presets
from .learner import DQN, Batch
from .policies import LogitPolicy


class FastAndMeta(DQN):
    """The probe and the integration, which `Fame` shares with its variants."""

    needs = "boundaries"
    presets: Presets = {
        "minatar/*": {"kept_pairs": 12_000, "meta_updates": 2000},
        "minatar/smoke": {"meta_updates": 10},
        # 200 epochs of ⌊12,000 / 64⌋ batches for each task so far.
        "minatar/paper": {"meta_updates": 37_400, "meta_decay": "epochs"},
    }

    def __init__(
        self,
        spec: Spec,
        *,
        probe_steps: Count = 600,  # for each candidate; at most a twelfth of a task
        piece_steps: Count = 300,
        selection: Selection = "mean",
        kept_pairs: Count = 2000,  # from the end of each task
        store_size: Count = 100_000,  # over all tasks
        meta_updates: Count = 500,  # for each task so far
        meta_rate: Positive = 1e-3,
        meta_decay: Decay = "linear",
        **settings: Any,
    ) -> None:
        super().__init__(spec, **settings)
        if spec.steps_per_task is not None:
            probe_steps = min(probe_steps, max(spec.steps_per_task // 12, 1))
        self.probe_steps, self.piece_steps, self.selection = probe_steps, piece_steps, selection
        self.meta_updates, self.meta_rate, self.meta_decay = meta_updates, meta_rate, meta_decay

        self.meta = self.network(self.new_weights())  # outputs logits; self.online is the fast one
        self.recent = Replay(kept_pairs)
        self.store = MetaBuffer(store_size)  # of states, and the actions taken
        self.probe: Probe | None = None
        self.choices: Array | None = None
        self.integrated = False
        self.parameter_count *= 2

    def begin_task(self, task: int | None) -> None:
        self.integrated, self.choices = False, None
        if self.store.tasks:
            self.candidates = [self.network(self.new_weights()), self.online, self.meta]
            self.probe = Probe(len(self.rngs), self.probe_steps, self.piece_steps)

    # 1. Probe: each candidate plays greedily. The steps enter replay, but nothing learns.

    def act(self, observations: Array) -> Array:
        if self.probe is None:
            return super().act(observations)
        player = self.candidates[self.probe.candidate]
        return player(self.encode(observations)[:, None])[:, 0].argmax(-1)

    def observe(self, step: Step) -> None:
        self.recent.add(self.encode(step.observations), step.actions)
        if self.probe is None:
            super().observe(step)
            return
        self.remember(step)
        self.probe.record(step.rewards, step.terminated | step.truncated)
        if self.probe.finished:
            choices = np.array([choose(results, self.selection) for results in self.probe.results])
            self.warm_up(choices)
            self.probe, self.choices, self.candidates = None, choices, []

    # 2. Choose, and 3. learn, as a subclass says.

    def warm_up(self, choices: Array) -> None:
        """Act on each run's choice: FRESH, FAST or META."""
        raise NotImplementedError

    # 4. Integrate: L = mean over tasks of E[−log softmax(meta(s))(a)], on the kept pairs.

    def end_task(self) -> None:
        self.store.add(self.recent.in_order())
        self.meta.restart_optimiser(self.every_run)
        total = self.meta_updates * len(self.store.tasks)
        batches = self.store.batches(self.batch_size, self.rngs)
        for update in range(total):
            rate = self.meta_rate * rate_factor(self.meta_decay, update / total)
            self.engine.call(self.learn_meta, *next(batches), np.array(rate))
        self.require_finite(self.meta.weights(), "The meta learner", "meta_rate")
        self.updates += total
        self.recent.clear()
        self.replay.clear()
        self.integrated = True

    def learn_meta(self, states: Array, actions: Array, rate: Any) -> None:
        logits = self.meta.forward(states)
        self.meta.descend(cross_entropy(logits, one_hot(actions, self.num_actions)), rate)

    def policy(self, task: int | None, run: int = 0) -> Policy:
        """The fast learner during a task, and the meta learner once it has integrated it."""
        if not self.integrated:
            return super().policy(task, run)
        return LogitPolicy(self.encode, self.network(self.meta.weights()[[run]]))

    def diagnostics(self, run: int = 0) -> dict[str, str]:
        return {} if self.choices is None else {"warm_up": CANDIDATES[self.choices[run]]}


class Fame(FastAndMeta):
    presets: Presets = {
        "minatar/*": {"cloning_steps": 5000},
        "minatar/smoke": {"cloning_steps": 100},
        "minatar/paper": {"cloning_steps": 50_000},
    }

    def __init__(
        self,
        spec: Spec,
        *,
        cloning_steps: CountOrZero = 500,
        cloning_weight: NonNegative = 1.0,  # λ
        **settings: Any,
    ) -> None:
        super().__init__(spec, **settings)
        self.cloning_steps, self.cloning_weight = cloning_steps, cloning_weight
        self.clone(None)

    # 2. Choose. Fresh: a new network. Fast: go on. Meta: go on, and clone the meta learner.

    def warm_up(self, choices: Array) -> None:
        self.restart(self.candidates[FRESH].weights(), choices == FRESH)
        self.explore(choices != META)
        weights = self.cloning_weight * (choices == META)
        self.clone(weights if weights.any() and self.cloning_steps else None)

    def clone(self, weights: Array | None) -> None:
        """Start cloning, with each run's λ, or stop."""
        self.cloning = None if weights is None else self.engine.constant(weights)
        self.cloning_until = 0 if weights is None else self.steps + self.cloning_steps
        self.engine.forget()

    # 3. Learn: L = L_DQN + λ·KL(softmax(meta) ‖ softmax(Q)) while cloning.

    def loss_gradient(self, values: Array, targets: Array, batch: Batch) -> Array:
        gradient = super().loss_gradient(values, targets, batch)
        if self.cloning is not None:
            teacher = softmax(self.meta(batch.states))
            gradient += self.cloning[:, None, None] * cross_entropy(values, teacher)
        return gradient

    def observe(self, step: Step) -> None:
        super().observe(step)
        if self.steps == self.cloning_until:
            self.clone(None)
