"""The learners' networks.

A learner gives the gradient of its loss at a network's outputs, and the network does the rest.
That keeps every equation independent of how its network is computed.
"""

from typing import TYPE_CHECKING, Any

from .encoding import Encoding
from .network import Network

if TYPE_CHECKING:
    from .grid_encoder import GridEncoder

__all__ = ["Encoding", "GridEncoder", "Network"]


def __getattr__(name: str) -> Any:
    """PyTorch loads late, since the compiled network does without it."""
    if name == "GridEncoder":
        from .grid_encoder import GridEncoder

        return GridEncoder
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
