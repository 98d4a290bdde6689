"""FAME (Sun et al., arXiv 2603.00903): a fast learner for the task in hand, a meta learner for all.

A task has four stages: probe, choose, learn, integrate. The fast learner is the learner itself.
The paper runs FAME on DQN, SAC and PPO, and where those forms differ, this file says so.
"""

from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np

from crlbench import Array, Policy, Step, UsageError

from ..settings import Count, CountOrZero, NonNegative, On, Positive, Presets, on_metaworld
from ..shared.replay import Replay
from .meta_buffer import Decay, MetaBuffer, rate_factor
from .method import Method
from .probe import CANDIDATES, FAST, FRESH, META, Probe, Selection, choose


class FastAndMeta(Method):
    """The probe and the integration. A subclass says what follows the probe, in `warm_up`."""

    needs = "boundaries"
    presets: Presets = {
        "dqn:minatar/*": {"kept_pairs": 12_000, "meta_updates": 2000},
        "dqn:minatar-long/*": {"probe_steps": 200, "meta_updates": 100},
        "dqn:*/smoke": {"meta_updates": 10},
        # 200 epochs of ⌊12,000 / 64⌋ batches for each task so far.
        "dqn:minatar/paper": {"meta_updates": 37_400, "meta_decay": "epochs"},
        "sac:*": {"probe_steps": 160, "piece_steps": 200, "store_size": 200_000},
        "sac:*/*": {"meta_updates": 1000, "meta_batch_size": 256},
        **on_metaworld(
            smoke={"probe_steps": 20, "meta_updates": 5},
            quick={"probe_steps": 200},
            paper={"probe_steps": 2000, "meta_rate": 1e-4},
        ),
        "ppo:*": {"probe_steps": 9600, "piece_steps": 101, "store_size": 200_000},
        "ppo:*/*": {"meta_decay": "epochs"},
        "ppo:atari-*": {"meta_rate": 2.5e-4, "kept_pairs": 20_000},
        "ppo:atari-*/quick": {"meta_rate": 1e-3, "kept_pairs": 2000},
        "ppo:atari-*/smoke": {"kept_pairs": 64, "meta_passes": 1},
    }

    def __init__(
        self,
        learner: Any,
        *,
        probe_steps: Count = 600,  # for each candidate
        piece_steps: Count = 300,  # the longest stretch of a probe that is scored as one
        selection: Selection = "mean",
        kept_pairs: Annotated[Count, On("dqn", "ppo")] = 2000,  # D_k, from the end of each task
        kept_steps: Annotated[Count, On("sac")] = 2000,  # the same
        store_size: Count = 100_000,  # M
        meta_updates: Annotated[Count, On("dqn", "sac")] = 500,  # for each task so far
        meta_passes: Annotated[Count, On("ppo")] = 10,  # over M
        meta_batch_size: Annotated[Count, On("sac", "ppo")] = 64,  # on DQN it is `batch_size`
        meta_rate: Positive = 1e-3,
        meta_decay: Annotated[Decay, On("dqn", "ppo")] = "linear",
    ) -> None:
        super().__init__(learner)
        spec, self.on_sac = learner.spec, learner.name == "sac"
        if self.on_sac:  # the probe is part of the warm-up, in which SAC does not learn anyway
            if len(CANDIDATES) * probe_steps > learner.warm_up_steps:
                raise UsageError(
                    f"warm_up_steps must be at least 3 × probe_steps, {3 * probe_steps}."
                )
        elif spec.steps_per_task is not None:
            probe_steps = min(probe_steps, spec.steps_per_task // 12)
        self.probe_length = max(probe_steps // spec.num_envs, 1)
        self.piece_steps, self.selection = piece_steps, selection
        self.meta_updates, self.meta_passes = meta_updates, meta_passes
        self.meta_batch_size = learner.batch_size if learner.name == "dqn" else meta_batch_size
        self.meta_rate, self.meta_decay = meta_rate, meta_decay

        self.meta = learner.online.copy(learner.new_weights())
        self.update_meta = learner.graphed(self.learn_meta)
        self.recent = Replay(max((kept_steps if self.on_sac else kept_pairs) // spec.num_envs, 1))
        self.store = MetaBuffer(store_size)
        self.probe: Probe | None = None
        self.choice: int | None = None
        self.integrated = False
        learner.parameter_count += self.meta.count

    # 1. Probe: a fresh network, the fast learner and the meta learner each play. Nothing learns.

    def begin_task(self, task: int | None) -> None:
        learner, self.integrated, self.choice = self.learner, False, None
        learner.forget()
        learner.explore()
        if self.store.tasks:
            self.candidates = [
                learner.online.copy(learner.new_weights()),
                learner.online,
                self.meta,
            ]
            self.probe = Probe(learner.spec.num_envs, self.probe_length, self.piece_steps)
            learner.pause()

    def act(self, observations: Array) -> Array:
        if self.probe is None:
            return super().act(observations)
        return self.learner.play(self.candidates[self.probe.candidate], observations)

    def observe(self, step: Step) -> None:
        super().observe(step)
        if self.learner.latest:
            self.recent.add(*self.learner.latest)
        if self.probe is not None:
            self.probe.record(step.rewards, step.terminated | step.truncated)
            if self.probe.finished:
                self.choice = choose(self.probe.pooled(), self.selection)
                self.warm_up(self.choice)
                if self.learner.paused:
                    self.learner.resume()
                self.probe, self.candidates = None, []

    # 2. Choose, and 3. learn, as a subclass says.

    def warm_up(self, choice: int) -> None:
        """Act on the choice of FRESH, FAST or META, whose networks are `self.candidates`."""
        raise NotImplementedError

    # 4. Integrate: L = mean over tasks of E[−log π_meta(a|s)], on the pairs kept in M.

    def end_task(self) -> None:
        self.integrated = True
        if not self.recent:  # the task ended during a probe whose steps the learner dropped
            return
        batches = self.keep(*self.recent.in_order())
        if not self.on_sac:  # there, one optimiser at one rate lasts the whole life
            self.meta.restart_optimiser()
        for update in range(total := self.count_updates()):
            states, *labels = next(batches)
            factor = 1 if self.on_sac else rate_factor(self.meta_decay, update / total)
            self.update_meta(
                np.array(self.meta_rate * factor), self.learner.restore(states), *labels
            )
        if not np.isfinite(self.meta.weights()).all():
            raise FloatingPointError(
                f"The meta learner diverged; lower meta_rate={self.meta_rate}."
            )
        self.learner.updates += total
        self.recent.clear()

    def keep(self, states: Array, actions: Array) -> Iterator[list[Array]]:
        """Add D_k to M, and give endless batches of states with their labels."""
        self.store.add([states, actions])
        return self.store.batches(self.meta_batch_size, self.learner.rng)

    def count_updates(self) -> int:
        if self.learner.name == "ppo":
            return self.meta_passes * max(len(self.store) // self.meta_batch_size, 1)
        return self.meta_updates * (len(self.store.tasks) + self.on_sac)

    def learn_meta(self, rate: Any, states: Any, *labels: Any) -> None:
        self.learner.imitate(self.meta, states, *labels, rate)

    def policy(self, task: int | None) -> Policy:
        """The fast learner during a task, and the meta learner once it has integrated it."""
        if not self.integrated:
            return super().policy(task)
        return self.learner.policy_of(self.meta.weights(), imitated=True)

    def diagnostics(self) -> dict[str, str]:
        return {} if self.choice is None else {"warm_up": CANDIDATES[self.choice]}


class Fame(FastAndMeta):
    presets: Presets = {
        "dqn:minatar/*": {"cloning_steps": 5000},
        "dqn:minatar/smoke": {"cloning_steps": 100},
        "dqn:minatar/paper": {"cloning_steps": 50_000},
        "ppo:*": {"cloning_steps": 2048},
        "ppo:atari-*": {"cloning_steps": 48_128},
        "ppo:atari-*/quick": {"cloning_steps": 1024},
        "ppo:atari-*/smoke": {"cloning_steps": 32},
    }

    def __init__(
        self,
        learner: Any,
        *,
        cloning_steps: Annotated[CountOrZero, On("dqn", "ppo")] = 500,
        cloning_weight: Annotated[NonNegative, On("dqn", "ppo")] = 1.0,  # λ; on PPO, β = 2λ
        **settings: Any,
    ) -> None:
        super().__init__(learner, **settings)
        self.cloning_steps = cloning_steps
        self.cloning_weight = cloning_weight / 2 if learner.name == "ppo" else cloning_weight

    def begin_task(self, task: int | None) -> None:
        self.learner.clone(self.meta, self.cloning_weight, steps=0)
        super().begin_task(task)

    def warm_up(self, choice: int) -> None:
        """Fresh: a new network. Fast: go on. Meta: SAC starts from the meta actor; the others go
        on, and for a while L = L_learner + λ·KL(π_meta ‖ π_fast)."""
        if choice == META and not self.on_sac:
            self.learner.clone(self.meta, self.cloning_weight, self.cloning_steps)
        elif choice != FAST:
            self.learner.restart(self.candidates[choice].weights())
        self.learner.resume(explore=choice in (FRESH, FAST))


class FameKL(Fame):
    """The paper's name for FAME on SAC, where it also has a Wasserstein form."""

    learners = ("sac",)
