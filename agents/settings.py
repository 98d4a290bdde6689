"""Types for settings. The harness checks each value against them before any training."""

from typing import Annotated, Any

from annotated_types import Ge, Gt, Le

from crlbench.core.settings import Added as Added
from crlbench.core.settings import On as On

Count = Annotated[int, Ge(1)]
CountOrZero = Annotated[int, Ge(0)]
Positive = Annotated[float, Gt(0)]
NonNegative = Annotated[float, Ge(0)]
Fraction = Annotated[float, Ge(0), Le(1)]
Presets = dict[str, dict[str, Any]]  # by "suite/budget" or "learner:suite/budget" pattern


def on_metaworld(**budgets: dict[str, Any]) -> Presets:
    """The same presets for FAME's sequences and for Continual World's."""
    suites = "metaworld", "cw10", "cw20"
    return {f"sac:{suite}/{name}": preset for suite in suites for name, preset in budgets.items()}
