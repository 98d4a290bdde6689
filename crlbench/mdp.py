"""Exact answers on a finite Markov decision process.

A policy is an array of probabilities, [state, action]. Terminal states have value 0.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .core.protocol import Array
from .training.distances import Outputs, cf_distances

MAX_SWEEPS = 1_000_000
CONVERGED, TIED = 1e-12, 1e-9  # differences in value that count as none


@dataclass(frozen=True)
class MDP:
    transitions: Array  # [state, action, next state]; a terminal state's are ignored
    rewards: Array  # [state, action, next state], or anything that broadcasts to it
    terminal: Array  # [state]: entering one ends the episode
    start: Array  # [state]: the distribution of the first state
    discount: float

    def __post_init__(self) -> None:
        states = len(self.terminal)
        if self.transitions.ndim != 3 or self.transitions.shape[::2] != (states, states):
            raise ValueError(f"transitions must have shape ({states}, actions, {states}).")
        for name, rows in ("transitions", self.transitions[~self.terminal]), ("start", self.start):
            if (rows < 0).any() or not np.allclose(rows.sum(-1), 1):
                raise ValueError(f"{name} must hold probabilities that sum to 1.")

    def uniform_policy(self) -> Array:
        return np.full(self.transitions.shape[:2], 1 / self.transitions.shape[1])

    def chain(self, policy: Array) -> Array:
        """P_π [state, next state], with terminal rows zero."""
        return np.einsum("sa,san->sn", policy, self.transitions) * ~self.terminal[:, None]

    def backup(self, values: Array) -> Array:
        """q(s, a) = Σ_s′ p(s′|s, a)·(r + γ·v(s′))."""
        returns = self.rewards + self.discount * np.where(self.terminal, 0, values)
        return (self.transitions * returns).sum(-1) * ~self.terminal[:, None]

    def values(self, policy: Array) -> Array:
        """v = (I − γP_π)⁻¹ r_π."""
        expected = (policy * self.backup(np.zeros(len(self.terminal)))).sum(-1)
        return self.successor_features(policy, expected)

    def action_values(self, policy: Array) -> Array:
        return self.backup(self.values(policy))

    def successor_features(self, policy: Array, features: Array | None = None) -> Array:
        """Ψ = (I − γP_π)⁻¹ Φ. With one-hot features, the default, it is the successor matrix."""
        identity = np.eye(len(self.terminal))
        system = identity - self.discount * self.chain(policy)
        return np.linalg.solve(system, identity if features is None else features)

    def optimal_action_values(self) -> Array:
        """q*, by value iteration."""
        immediate = q = self.backup(np.zeros(len(self.terminal)))
        onward = self.discount * self.transitions * ~self.terminal[:, None, None]
        for _ in range(MAX_SWEEPS):
            q, previous = immediate + onward @ q.max(-1), q
            if np.abs(q - previous).max() <= CONVERGED * max(np.abs(q).max(), 1):
                return q
        raise ValueError(f"Value iteration did not converge with discount {self.discount}.")

    def occupancy(self, policy: Array, max_steps: int | None = None) -> Array:
        """The share of an episode's visits that each state has, the terminal one included.

        d ∝ (I − P_πᵀ)⁻¹·start. A policy that may never end its episode needs `max_steps`.
        """
        chain = self.chain(policy)
        if max_steps is None:
            seen = self.reachable(policy)
            if not _closure(self.terminal, chain.T > 0)[seen].all():
                raise ValueError("This policy may never end its episode. Give max_steps.")
            visits, within = np.zeros(len(chain)), chain[np.ix_(seen, seen)]
            visits[seen] = np.linalg.solve(np.eye(len(within)) - within.T, self.start[seen])
        else:
            visits, here = np.zeros(len(chain)), self.start
            for _ in range(max_steps):
                visits, here = visits + here, here @ chain
            visits += here * self.terminal
        return visits / visits.sum()

    def reachable(self, policy: Array | None = None) -> Array:
        """A mask of the states that the policy, or any policy, can reach."""
        moves = self.chain(self.uniform_policy() if policy is None else policy) > 0
        return _closure(self.start > 0, moves)

    def cf_distances(
        self, old: Any, new: Any, behaviour: Array | None = None, max_steps: int | None = None
    ) -> dict[str, float]:
        """Exact CF distances between two tables of action values, [state, action].

        μ is where the old policy acts. That policy is `behaviour`, or greedy on `old`.
        """
        policy = greedy(old) if behaviour is None else behaviour
        weights = self.occupancy(policy, max_steps) * ~self.terminal
        return cf_distances(Outputs.of_values(old), Outputs.of_values(new), policy, weights)


def greedy(action_values: Array) -> Array:
    """The policy that shares its probability evenly among the best actions."""
    values = np.asarray(action_values, float)
    best = values >= values.max(-1, keepdims=True) - TIED
    return best / best.sum(-1, keepdims=True)


def _closure(states: Array, moves: Array) -> Array:
    """These states, and all that can follow them."""
    while ((grown := states | moves[states].any(0)) != states).any():
        states = grown
    return states
