"""A benchmark and evaluation harness for continual reinforcement learning."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .errors import RunError, UsageError

if TYPE_CHECKING:
    from .board import leaderboard
    from .calibration import calibrate
    from .catalogue import Form, list_agents
    from .checking import check
    from .comparison import compare
    from .mdp import MDP
    from .protocol import Agent, Array, Policy, Spec, Step, Truth
    from .reports.plots import plot
    from .results import Results, load_results
    from .runner import evaluate
    from .statuses import status
    from .suite import list_suites, load_suite
    from .tuning import tune

__version__ = "0.2.0"
__all__ = [
    "MDP",
    "Agent",
    "Array",
    "Form",
    "Policy",
    "Results",
    "RunError",
    "Spec",
    "Step",
    "Truth",
    "UsageError",
    "calibrate",
    "check",
    "compare",
    "evaluate",
    "leaderboard",
    "list_agents",
    "list_suites",
    "load_results",
    "load_suite",
    "plot",
    "status",
    "tune",
]

# In a checkout, agents/, suites/ and leaderboards/ lie beside this package, not inside it.
_checkout = Path(__file__).parent.parent
if (_checkout / "pyproject.toml").is_file() and (_checkout / "leaderboards").is_dir():
    __path__.append(str(_checkout))

# Imported on first use, so that `--help` loads neither NumPy nor polars.
_HOMES = {
    "board": ["leaderboard"],
    "calibration": ["calibrate"],
    "catalogue": ["Form", "list_agents"],
    "checking": ["check"],
    "comparison": ["compare"],
    "mdp": ["MDP"],
    "protocol": ["Agent", "Array", "Policy", "Spec", "Step", "Truth"],
    "reports.plots": ["plot"],
    "results": ["Results", "load_results"],
    "runner": ["evaluate"],
    "statuses": ["status"],
    "suite": ["list_suites", "load_suite"],
    "tuning": ["tune"],
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f".{module}", __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
