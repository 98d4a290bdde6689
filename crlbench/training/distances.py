"""Catastrophic-forgetting (CF) distances between an old policy and a new one."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.protocol import Array


@dataclass(frozen=True)
class Outputs:
    """What a policy says about some states. Whatever it cannot supply is None."""

    values: Array | None = None  # [state, action]
    log_probabilities: Array | None = None  # [state, action]
    gaussian: tuple[Array, Array] | None = None  # means and standard deviations

    @classmethod
    def of_values(cls, values: Array) -> "Outputs":
        """A value-based agent's π is softmax(Q)."""
        values = np.array(values, float)
        with np.errstate(invalid="ignore"):
            shifted = values - values.max(-1, keepdims=True)
        return cls(values, shifted - np.log(np.exp(shifted).sum(-1, keepdims=True)))

    @classmethod
    def of(cls, policy: Any, observations: Array) -> "Outputs":
        outputs = cls()
        if hasattr(policy, "action_values"):
            outputs = cls.of_values(policy.action_values(observations.copy()))
        if not hasattr(policy, "action_distribution"):
            return outputs
        distribution = policy.action_distribution(observations.copy())
        if isinstance(distribution, tuple):
            mean, deviation = np.broadcast_arrays(*(np.array(x, float) for x in distribution))
            return cls(gaussian=(mean, deviation))
        with np.errstate(divide="ignore"):
            return cls(outputs.values, np.log(np.array(distribution, float)))


@np.errstate(invalid="ignore", divide="ignore", over="ignore")
def cf_distances(
    old: Outputs, new: Outputs, actions: Array, weights: Array | None = None
) -> dict[str, float]:
    """Every distance that both policies can supply, averaged over states by `weights`.

    `actions` are those that the old policy took: indices, or probabilities [state, action].
    An action or a state of no weight adds nothing, even if it is masked with −inf. A distance is
    NaN if an output that it needs is.
    """
    terms = {}
    if old.values is not None and new.values is not None:
        chosen = np.eye(old.values.shape[1])[actions] if actions.ndim == 1 else actions
        masked = np.isneginf(old.values) & np.isneginf(new.values)
        terms["cf_q"] = np.where((chosen == 0) | masked, 0, chosen * (old.values - new.values) ** 2)
    if old.log_probabilities is not None and new.log_probabilities is not None:
        p, q = np.exp(old.log_probabilities), np.exp(new.log_probabilities)
        ratios = old.log_probabilities - new.log_probabilities
        terms["cf_kl"] = np.where((p == 0) & ~np.isnan(q), 0, p * ratios)
        terms["cf_tv"] = np.abs(p - q) / 2
    if old.gaussian is not None and new.gaussian is not None:
        (mean, sigma), (new_mean, new_sigma) = old.gaussian, new.gaussian
        shift = (mean - new_mean) ** 2
        kl = np.log(new_sigma / sigma) + (sigma**2 + shift) / (2 * new_sigma**2) - 0.5
        terms["cf_w2"] = apart = shift + (sigma - new_sigma) ** 2
        # A Gaussian of no width is infinitely far from any other than itself.
        point = ((sigma == 0) | (new_sigma == 0)) & ~np.isnan(apart)
        terms["cf_kl"] = np.where(point, np.where(apart == 0, 0, np.inf), kl)
    states = slice(None) if weights is None else weights > 0
    shares = None if weights is None else weights[states]
    return {
        kind: float(np.average(term.sum(-1)[states], weights=shares))
        for kind, term in terms.items()
    }
