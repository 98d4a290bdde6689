"""A benchmark and evaluation harness for continual reinforcement learning."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .core.errors import RunError, UsageError

if TYPE_CHECKING:
    from .commands.calibrate import calibrate
    from .commands.check import check
    from .commands.compare import compare
    from .commands.evaluate import evaluate
    from .commands.leaderboard import leaderboard
    from .commands.prune import prune
    from .commands.run import run
    from .commands.site import site
    from .commands.status import status
    from .commands.tune import tune
    from .commands.watch import watch
    from .core.catalogue import Form, list_agents
    from .core.protocol import Agent, Array, Policy, Spec, Step, Truth
    from .core.suite_files import list_suites, load_suite
    from .jobs.keeping import load_agent
    from .mdp import MDP
    from .reports.plots import figure, plot
    from .results.tables import Results, load_results

__version__ = "0.3.0"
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
    "figure",
    "leaderboard",
    "list_agents",
    "list_suites",
    "load_agent",
    "load_results",
    "load_suite",
    "plot",
    "prune",
    "run",
    "site",
    "status",
    "tune",
    "watch",
]


class _BesideThePackage:
    """In a clone, agents/, suites/ and leaderboards/ lie beside this package, not inside it."""

    clone = Path(__file__).parent.parent

    def find_spec(self, name: str, *_: Any, **__: Any) -> ModuleSpec | None:
        if name in ("crlbench.agents", "crlbench.suites", "crlbench.leaderboards"):
            return PathFinder.find_spec(name, [str(self.clone)])
        return None


if all((_BesideThePackage.clone / name).exists() for name in ("pyproject.toml", "leaderboards")):
    sys.meta_path.insert(0, _BesideThePackage())

# Imported on first use, so that `--help` loads neither NumPy nor polars.
_HOMES = {
    "core.catalogue": ["Form", "list_agents"],
    "core.protocol": ["Agent", "Array", "Policy", "Spec", "Step", "Truth"],
    "core.suite_files": ["list_suites", "load_suite"],
    "commands.prune": ["prune"],
    "commands.run": ["run"],
    "commands.site": ["site"],
    "commands.watch": ["watch"],
    "jobs.keeping": ["load_agent"],
    "mdp": ["MDP"],
    "reports.plots": ["figure", "plot"],
    "results.tables": ["Results", "load_results"],
} | {
    f"commands.{verb}": [verb]
    for verb in ("calibrate", "check", "compare", "evaluate", "leaderboard", "status", "tune")
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f".{module}", __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
