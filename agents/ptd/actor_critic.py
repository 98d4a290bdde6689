"""An actor-critic for two actions, whose critic takes the forward view after each episode.

With x = (1, observation), the actor is logistic in x, and the critic linear in each x_i·x_j.
"""

import copy

import numpy as np
from gymnasium import spaces

from crlbench import Array, Policy, Spec, Step, UsageError

from ..settings import Fraction, Positive, Presets
from .learner import Learner, require_bounded
from .methods import PTD, TDLambda
from .values import Features, Linear


class ActorCritic:
    version = 1  # raise it whenever the critic's version is raised
    needs = "nothing"
    method: type[Learner]

    def __init__(
        self,
        spec: Spec,
        *,
        learning_rate: Positive = 0.03,  # the critic's
        actor_learning_rate: Positive = 0.01,
        preference: Fraction | None = None,  # one β for every state, in place of the suite's
    ) -> None:
        seen, acted = spec.observation_space, spec.action_space
        if not (isinstance(seen, spaces.Box) and len(seen.shape) == 1):
            raise UsageError(f"The actor-critic needs vectors to observe, not {seen}.")
        if acted != spaces.Discrete(2):
            raise UsageError(f"The actor-critic needs two actions, not {acted}.")
        self.critic = self.method(spec, learning_rate=learning_rate, preference=preference)
        self.critic.value = Linear(Products(seen))
        self.actor, self.actor_learning_rate = Logistic(seen.shape[0]), actor_learning_rate
        self.rng = np.random.default_rng(spec.seed)
        self.episode: list[Step] = []
        self.steps, self.preferred = 0, 0.0
        self.updates = 0
        self.parameter_count = len(self.actor.weights) + len(self.critic.value.weights)

    def act(self, observations: Array) -> Array:
        return self.actor(observations, self.rng)

    def observe(self, step: Step) -> None:
        self.episode.append(step)
        self.steps += 1
        self.preferred += self.critic.beta(step)
        if step.terminated[0] or step.truncated[0]:
            self.learn(self.episode)
            self.episode = []

    def learn(self, episode: list[Step]) -> None:
        """θ ← θ + α·Σ_t (G_t − V(s_t))·∇log π(a_t|s_t), at every state, preferred or not."""
        errors = self.critic.forward_view(episode)
        states = np.concatenate([step.observations for step in episode])
        actions = np.concatenate([step.actions for step in episode])
        direction = (errors * (actions - self.actor.chance_of_one(states))) @ with_one(states)
        self.actor.weights += self.actor_learning_rate * direction
        require_bounded(self.actor.weights, "actor_learning_rate", self.actor_learning_rate)
        self.updates += 1

    def policy(self, task: int | None) -> Policy:
        return copy.deepcopy(self.actor)

    def diagnostics(self) -> dict[str, float]:
        """The mean of β over the run so far."""
        return {"mean_preference": self.preferred / max(self.steps, 1)}


class PTDActorCritic(ActorCritic):
    version = 1
    method = PTD


class TDLambdaActorCritic(ActorCritic):
    """The ordinary critic, TD(0.9), which ignores the suite's preferences."""

    version = 1
    method = TDLambda
    presets: Presets = {"*": {"learning_rate": 0.003, "preference": 0.1}}


class Logistic:
    """π(1|s) = σ(θ·x)."""

    def __init__(self, size: int) -> None:
        self.weights = np.zeros(1 + size)

    def chance_of_one(self, observations: Array) -> Array:
        logits = observations @ self.weights[1:] + self.weights[0]
        return 0.5 + 0.5 * np.tanh(0.5 * logits)  # σ, in a form that cannot overflow

    def __call__(self, observations: Array, rng: np.random.Generator) -> Array:
        return (rng.random(len(observations)) < self.chance_of_one(observations)).astype(int)

    def action_distribution(self, observations: Array) -> Array:
        chance = self.chance_of_one(observations)
        return np.stack([1 - chance, chance], -1)


class Products(Features):
    """x_i·x_j for i ≤ j."""

    def __init__(self, space: spaces.Box) -> None:
        self.first, self.second = np.triu_indices(1 + space.shape[0])
        self.size = len(self.first)

    def __call__(self, observations: Array) -> Array:
        x = with_one(observations)
        return x[:, self.first] * x[:, self.second]


def with_one(observations: Array) -> Array:
    return np.column_stack([np.ones(len(observations)), observations])
