"""`check`: find in seconds what would spoil a week of runs."""

import contextlib
import inspect
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ...core.randomness import deterministic
from ...core.run import Entry
from ...core.settings import decides_needs
from ...core.suite import Suite
from ...core.suite_files import load_suite
from ...jobs.execution import one_thread
from ...jobs.planning import UnevenStepsError, make_entry
from ...training.boundary import BadEnvironmentError
from . import lives
from .report import Finding, Report, crash

METHODS = {
    "act": ["observations"],
    "observe": ["step"],
    "policy": ["task"],
    "begin_task": ["task"],
    "end_task": [],
    "diagnostics": [],
    "end_life": [],
}
METHOD_HOOKS = {"build": ["network"], "loss": ["batch"], "after_update": []}


def check(
    agent: str | type,
    suite: str | Path | Suite = "minatar",
    *,
    settings: Mapping[str, Any] | None = None,
    device: str = "auto",
) -> Report:
    suite = load_suite(suite)
    budget = "smoke" if "smoke" in suite.budgets else next(iter(suite.budgets))
    try:
        entry = make_entry(agent, suite, budget, settings, device=device)
    except UnevenStepsError as error:  # its number may well suit the budget that she will run
        suite = suite.with_budget(budget, num_envs=error.count).with_steps(budget, lives.STEPS)
        entry = make_entry(agent, suite, budget, settings, device=device)
    cls = entry.code.load()
    report = Report(f"{entry.label} on {suite.name}")

    def passes(name: str, findings: Iterator[Finding]) -> bool:
        found = []
        try:
            for finding in findings:
                found.append(finding)
        except BadEnvironmentError:
            raise
        except (Exception, SystemExit) as error:
            found.append(crash(error))
        report.findings += found
        report.passed += [] if found else [name]
        return not found

    with contextlib.redirect_stdout(sys.stderr), deterministic(entry.public.device), one_thread():
        trial = lives.Trial(entry, cls)
        if not passes("its methods take the right arguments", _signatures(entry, cls)):
            return report
        if not passes("it lives a short life, with valid actions", trial.survives()):
            return report
        fixed = passes("its policy takes any batch, and does not learn", trial.policy_is_fixed())
        # The last two compare lives, which means nothing if a life does not repeat.
        if passes("the same seed gives the same life", trial.repeats()):
            if fixed:
                passes("evaluating leaves no trace on training", trial.ignores_evaluation())
            if trial.can_resume:
                passes("it resumes exactly from a pickle", trial.resumes())
            else:
                report.notes.append("it owns its loop, so an interrupted run starts again")
    return report


def _signatures(
    entry: Entry, cls: type, hooks: Mapping[str, list[str]] = METHODS
) -> Iterator[Finding]:
    for method_class in getattr(cls, "method_classes", ()):
        yield from _signatures(entry, method_class, METHODS | METHOD_HOOKS)
    for name, arguments in hooks.items():
        method = inspect.getattr_static(cls, name, None)
        wanted = f"def {name}({', '.join(['self', *arguments])})"
        if isinstance(method, property) or not (method is None or callable(getattr(cls, name))):
            yield Finding(f"{name} is not a method.", f"Write {wanted}.")
        elif inspect.isfunction(method):
            try:
                inspect.signature(method).bind("self", *arguments)
            except TypeError:
                names = ", ".join(inspect.signature(method).parameters)
                yield Finding(f"{name}({names}) has the wrong signature.", f"Write {wanted}.")
    # The hooks of our own classes, and of one that has `needs_for`, may wait for a setting.
    decider = decides_needs(cls)
    base = next(
        (c for c in cls.__mro__ if c is decider or c.__module__.startswith("crlbench.")), object
    )
    own = [
        x for x in ("begin_task", "end_task") if getattr(cls, x, None) is not getattr(base, x, None)
    ]
    if own and entry.needs == "nothing":
        yield Finding(
            f'{" and ".join(own)} would never be called, because needs is "nothing".',
            'Set needs = "boundaries" or "task-id" in the class, or remove it.',
        )
