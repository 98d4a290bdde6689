"""A suite's frozen scoring constants, kept beside it in NAME.constants.json."""

from pathlib import Path
from typing import Literal

from pydantic import RootModel

from ..core.files import Declaration, read_declaration, write_text
from ..core.inputs import differing, on_disk
from ..core.suite import Suite

Term = Literal["performance", "forgetting", "transfer"]


class TaskConstants(Declaration):
    floor: float | None = None  # random play's evaluation score
    training_floor: float | None = None  # and its training score
    reference: float | None = None  # a specialist's evaluation score after its last visit
    spread: float | None = None  # the standard deviation of all Reset's scores on the task
    auc_reset: float | None = None  # the mean of Reset's training curve
    ceiling: float | None = None  # a specialist's training score, as it ends its last visit
    visits: int = 0
    undefined: list[Term] = []  # terms whose denominator is too small to trust


SUCCESS = TaskConstants(floor=0, reference=1, spread=1, ceiling=1)


class Constants(Declaration):
    suite_version: int
    suite_hash: str
    seeds: list[int]
    specialist: Literal["reset", "experts"] = "reset"  # the agent behind `reference` and `ceiling`
    tasks: dict[str, TaskConstants]
    inputs: dict[str, str] = {}  # of a user's environments


_File = RootModel[dict[str, Constants]]


def constants_path(suite: Suite) -> Path:
    return suite.path.with_suffix(".constants.json")


def _read(suite: Suite) -> dict[str, Constants]:
    path = constants_path(suite)
    return read_declaration(path, _File).root if path.exists() else {}


def load_constants(suite: Suite, budget: str) -> Constants | None:
    """The budget's constants, unless they were measured on a suite that has since changed."""
    found = _read(suite).get(budget)
    if not (found and suite.is_behind(found.suite_hash, budget)):
        return None
    return None if differing(found.inputs, on_disk(found.inputs, suite.path.parent)) else found


def task_constants(suite: Suite, budget: str) -> dict[str, TaskConstants]:
    """What scores are normalised by. Success has a scale of its own, even before calibration."""
    if found := load_constants(suite, budget):
        return found.tasks
    return dict.fromkeys(suite.tasks, SUCCESS) if suite.score == "success" else {}


def save_constants(suite: Suite, budget: str, constants: Constants) -> None:
    text = _File(_read(suite) | {budget: constants}).model_dump_json(indent=2)
    write_text(constants_path(suite), text + "\n")
