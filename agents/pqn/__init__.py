"""Agents that learn from short rollouts, with no replay, target network or task signal."""

from .nec import NEC
from .pqn import EWC, PQN
from .ptq import MinHashOnly, PTQMinHash, PTQNetwork

__all__ = ["EWC", "NEC", "PQN", "MinHashOnly", "PTQMinHash", "PTQNetwork"]
