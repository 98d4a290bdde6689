"""FAME (arXiv 2603.00903) on SAC: a fast learner for the task in hand, and a meta actor for all.

A task has four stages: probe, choose, learn, integrate. FAME-KL and FAME-WD differ in the last.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from crlbench import Array, Policy, Spec, Step, UsageError

from ..meta_buffer import MetaBuffer
from ..networks.graphs import Graphed
from ..networks.perceptron import Perceptron
from ..probe import CANDIDATES, FAST, Probe, Selection, choose
from ..replay import Replay
from ..settings import Count, Positive
from .actor import Gaussian
from .learner import SAC, on_metaworld


class Fame(SAC):
    """A subclass gives the batches of an integration, and its loss's derivatives."""

    needs = "boundaries"
    presets = on_metaworld(
        smoke={"probe_steps": 20, "meta_updates": 5},
        quick={"probe_steps": 200},
        paper={"probe_steps": 2000, "meta_rate": 1e-4},
    )

    def __init__(
        self,
        spec: Spec,
        *,
        probe_steps: Count = 160,  # for each candidate, out of `warm_up_steps`
        piece_steps: Count = 200,
        selection: Selection = "mean",
        kept_steps: Count = 2000,  # D_k, from the end of each task
        store_size: Count = 200_000,  # M
        meta_updates: Count = 1000,  # times k + 1, after task k
        meta_batch_size: Count = 256,
        meta_rate: Positive = 1e-3,
        **settings: Any,
    ) -> None:
        super().__init__(spec, **settings)
        if len(CANDIDATES) * probe_steps > self.warm_up_steps:
            raise UsageError(f"warm_up_steps must be at least 3 × probe_steps, {3 * probe_steps}.")
        self.probe_steps, self.piece_steps, self.selection = probe_steps, piece_steps, selection
        self.meta_updates, self.meta_batch_size = meta_updates, meta_batch_size
        self.meta_rate = meta_rate

        self.meta = Perceptron(self.new_actor(), spec.device)  # self.actor is the fast learner's
        self.graphed_meta = Graphed(self.update_meta, spec.device)
        self.recent, self.store = Replay(kept_steps), MetaBuffer(store_size)
        self.probe: Probe | None = None
        self.choice: int | None = None
        self.integrated = False
        self.parameter_count += self.meta.count

    def begin_task(self, task: int | None) -> None:
        self.warm_up_again()
        self.integrated, self.choice = False, None
        if self.store.tasks:
            fresh = Perceptron(self.new_actor(), self.spec.device)
            self.candidates = [fresh, self.actor, self.meta]
            self.probe = Probe(1, self.probe_steps, self.piece_steps)

    # 1. Probe: each candidate plays sampled actions, as part of the warm-up.

    def act(self, observations: Array) -> Array:
        if self.probe is None:
            return super().act(observations)
        return self.sample(self.candidates[self.probe.candidate], observations)

    # 2. Choose. Fresh or meta: a new agent with that actor. Fast: go on. 3. Learn, by plain SAC.

    def observe(self, step: Step) -> None:
        if self.probe is not None:
            self.probe.record(step.rewards, step.terminated | step.truncated)
            if self.probe.finished:
                self.choice = choose(self.probe.pooled(), self.selection)
                if self.choice != FAST:
                    self.restart(self.candidates[self.choice].weights())
                self.probe, self.candidates = None, []
        interface = self.interface
        self.recent.add(interface.states(step.observations), interface.from_suite(step.actions))
        super().observe(step)

    # 4. Integrate. The meta actor's weights and optimiser last the whole life.

    def end_task(self) -> None:
        total = self.meta_updates * (len(self.store.tasks) + 2)
        batches = self.keep(*self.recent.in_order())
        for _ in range(total):
            self.graphed_meta(*(column[0] for column in next(batches)))
        if not np.isfinite(self.meta.weights()).all():
            raise FloatingPointError(f"The meta actor diverged; lower meta_rate={self.meta_rate}.")
        self.updates += total
        self.recent.clear()
        self.replay.clear()
        self.probe, self.integrated = None, True

    @torch.inference_mode()
    def update_meta(self, states: Tensor, *labels: Tensor) -> None:
        trace = self.meta.forward(self.interface.inputs(states))
        pi = Gaussian(trace[-1])
        self.meta.learn(trace, pi.gradient(*self.derivatives(pi, *labels)), self.meta_rate)

    def keep(self, states: Array, actions: Array) -> Iterator[list[Array]]:
        """Add D_k to M, and give endless batches of states with their labels."""
        raise NotImplementedError

    def derivatives(self, pi: Gaussian, *labels: Tensor) -> tuple[Tensor, Tensor]:
        """Of each sample's loss, by μ and by log σ."""
        raise NotImplementedError

    def policy(self, task: int | None) -> Policy:
        """The fast learner during a task, and the meta actor once it has integrated it."""
        return self.policy_of((self.meta if self.integrated else self.actor).weights())

    def diagnostics(self) -> dict[str, str]:
        return {} if self.choice is None else {"warm_up": CANDIDATES[self.choice]}


class FameKL(Fame):
    """L = mean over M of Σ_j (u_j − μ_j)² / 2σ_j² + log σ_j, where u = atanh(a)."""

    def keep(self, states: Array, actions: Array) -> Iterator[list[Array]]:
        u = np.arctanh(actions.astype(float).clip(-1 + 1e-6, 1 - 1e-6))
        self.store.add([states, u.astype(np.float32)])
        return self.store.batches(self.meta_batch_size, [self.rng])

    def derivatives(self, pi: Gaussian, *labels: Tensor) -> tuple[Tensor, Tensor]:
        (u,) = labels
        scaled = (pi.mean - u) / pi.deviation
        return scaled / pi.deviation, 1 - scaled.square()


class FameWD(Fame):
    """L = c·mean over M of W(π_meta, π_old) + mean over D_k of W(π_meta, π_fast).

    W(p, q) = ‖μ_p − μ_q‖² + ‖σ_p − σ_q‖², and π_old is the meta actor before this integration.
    """

    def __init__(
        self,
        spec: Spec,
        *,
        count_tasks: bool = False,  # c = k − 1, as in the paper's sum, and not the code's c = 1
        **settings: Any,
    ) -> None:
        super().__init__(spec, **settings)
        self.count_tasks = count_tasks

    def keep(self, states: Array, actions: Array) -> Iterator[list[Array]]:
        earlier = [kept for (kept,) in self.store.tasks]
        terms = [self.term([states], self.actor, weight=1)]
        if earlier:
            terms.append(self.term(earlier, self.meta, len(earlier) if self.count_tasks else 1))
        self.store.add([states])

        def joined(*batches: list[Array]) -> list[Array]:
            *columns, weights = (np.concatenate(parts, 1) for parts in zip(*batches, strict=True))
            return [*columns, weights * len(batches)]  # each term is a mean over its own batch

        return map(joined, *terms)

    def term(self, tasks: list[Array], teacher: Perceptron, weight: int) -> Iterator[list[Array]]:
        """Batches of these tasks' states, labelled with the teacher's μ and σ as they are now."""
        labelled = MetaBuffer(self.store.capacity)
        for states in tasks:
            mean, deviation = self.interface.gaussian(teacher, states[0])
            weights = np.full((1, len(mean), 1), weight, np.float32)
            labelled.add([states, mean[None], deviation[None], weights])
        return labelled.batches(self.meta_batch_size, [self.rng])

    def derivatives(self, pi: Gaussian, *labels: Tensor) -> tuple[Tensor, Tensor]:
        mean, deviation, weight = labels
        d_deviation = 2 * weight * (pi.deviation - deviation)
        return 2 * weight * (pi.mean - mean), d_deviation * pi.deviation
