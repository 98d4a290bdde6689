"""The ways in which a command fails."""

import difflib
from collections.abc import Iterable
from typing import Any


class UsageError(Exception):
    """The user's mistake. The message names the cause and the fix; the command exits 2."""


class RunError(Exception):
    """A run failed, and the command exits 1. `results` holds the runs that did finish."""

    def __init__(self, message: str, results: Any = None, blameless: bool = False) -> None:
        super().__init__(message)
        self.results, self.blameless = results, blameless  # a cluster or a disk failed some run


class Stopped(SystemExit):
    """SIGTERM came, and the runs are saved. The program ends as that signal would have ended it."""

    def __init__(self) -> None:
        super().__init__(143)


def unknown(kind: str, name: object, known: Iterable[str]) -> UsageError:
    choices = sorted(known)
    if near := difflib.get_close_matches(str(name), choices, n=1):
        return UsageError(f"Unknown {kind} {name!r}. Did you mean {near[0]!r}?")
    hint = f"Choose from: {', '.join(choices)}." if choices else "There are none."
    return UsageError(f"Unknown {kind} {name!r}. {hint}")


def missing_extra(what: str, extra: str) -> UsageError:
    return UsageError(
        f"{what} needs packages that are not installed.\n"
        f'In a clone of crlbench, run: pip install ".[{extra}]"'
    )
