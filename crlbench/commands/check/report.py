"""What `check` tells its user: each problem with its fix, and the whole report."""

import textwrap
import traceback
from dataclasses import dataclass, field
from pathlib import Path

from ...core.errors import UsageError
from ...core.libraries import is_library
from ...training import batches
from ...training.environments import InvalidActionError


@dataclass(frozen=True)
class Finding:
    problem: str
    fix: str


@dataclass(repr=False)
class Report:
    title: str
    passed: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        def wrap(label: str, text: str) -> str:
            return textwrap.fill(text, 80, initial_indent=f"{label:8}", subsequent_indent=" " * 8)

        lines = [self.title, *(wrap("ok", text) for text in self.passed)]
        lines += [wrap("note", text) for text in self.notes]
        for finding in self.findings:
            lines += [wrap("FAILED", finding.problem), wrap("  fix", finding.fix)]
        return "\n".join([*lines, *([] if self.findings else ["No problems found."])])


def crash(error: BaseException) -> Finding:
    """Say whose fault the error is: the agent's, the environment's or the command's."""
    if isinstance(error, InvalidActionError):
        in_policy = any(f.name == "play" for f in traceback.extract_tb(error.__traceback__))
        return Finding(
            f"{'The policy' if in_policy else 'act'} gave an invalid action. {error}",
            "Return a NumPy array with one action for each row of observations, each finite and "
            "inside spec.action_space. Discrete actions are integers.",
        )
    if isinstance(error, UsageError):
        return Finding(str(error), "Change that, and check again.")
    traceback.print_exception(error)
    frames = traceback.extract_tb(error.__traceback__)
    if any(frame.filename == batches.__file__ for frame in frames):
        return Finding(
            f"The suite's environment raised {type(error).__name__} at "
            f"{Path(frames[-1].filename).name}, line {frames[-1].lineno}: {error}",
            "See the traceback above. The actions that it was given were in its action_space.",
        )
    if hers := [frame for frame in frames if not is_library(frame.filename)]:
        where = f"{Path(hers[-1].filename).name}, line {hers[-1].lineno}, in {hers[-1].name}"
        return Finding(
            f"It raised {type(error).__name__} at {where}: {error}",
            "See the traceback above. Arrays have a leading batch axis; a policy gets batches of "
            "any size, and is also asked about tasks that have not been seen yet.",
        )
    return Finding(
        f"Its answer could not be used: {type(error).__name__}: {error}",
        "policy(task) must return a callable policy(observations, rng), whose answers are NumPy "
        "arrays with one row for each observation. diagnostics() must return a dict.",
    )
