"""Step sizes for the suites that come in several sizes."""

from ..settings import Presets

# The sizes that the paper tries. A plain name such as `elevator` means the first, and a name such
# as `elevator-15` means the size that it ends in.
SIZES = {
    "y-chain": (5, 10, 15, 20, 25),
    "elevator": (5, 10, 15, 20, 25),
    "hidden-grid-centre": (8, 12, 16),
    "hidden-grid-random": (8, 12, 16),
}


def by_size(suite: str, *step_sizes: float) -> Presets:
    """A step size for each of the suite's sizes. Any other size takes the first."""
    patterns = [f"{suite}[-/]*", *(f"{suite}-{size}/*" for size in SIZES[suite][1:])]
    return {p: {"learning_rate": alpha} for p, alpha in zip(patterns, step_sizes, strict=True)}
