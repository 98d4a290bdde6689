"""The figures. Each is a function from the chosen runs and a width to a captioned figure."""

from collections.abc import Callable

from . import cost, life, matrix, reported
from .drawing import Drawing
from .selection import Selection

FIGURES: dict[str, Callable[[Selection, float], Drawing]] = {
    "curves": life.curves,
    "matrix": matrix.matrix,
    "performance": life.performance,
    "plasticity": life.plasticity,
    "warm-up": reported.warm_up,
    "profile": reported.profile,
    "diagnostics": life.diagnostics,
    "cpu": cost.cpu,
    "memory": cost.memory,
}
