"""Stopping at the next pause when a signal asks, so that runs can be saved first."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any

PATIENCE = 10.0  # the seconds that a run has, after SIGTERM, to reach a pause
received: dict[int, float] = {}  # when each signal first came
_living = False
_replaced: dict[int, Any] = {}  # the handlers from before


class Overdue(BaseException):
    """Raised inside a run that reaches no pause. An agent's `except Exception` lets it pass."""


def _note(number: int, _: object) -> None:
    waited = time.monotonic() - received.setdefault(number, time.monotonic())
    if _living and number == signal.SIGTERM and waited > PATIENCE:
        raise Overdue


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    """Around the user's code, which a repeated SIGTERM breaks off once patience has run out."""
    global _living
    _living = True
    try:
        yield
    finally:
        _living = False


def _restore() -> None:
    """Also in a process that an agent forks, which `terminate()` must still end."""
    while _replaced:
        number, handler = _replaced.popitem()
        signal.signal(number, handler)
        received.pop(number, None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restore)


def requested() -> bool:
    return bool(received)


@contextlib.contextmanager
def on_signals(*numbers: int) -> Iterator[None]:
    """Note these signals, in place of their usual effect. Only the main thread can."""
    if _replaced or threading.current_thread() is not threading.main_thread():
        yield
        return
    for number in numbers:
        _replaced[number] = signal.signal(number, _note)
    try:
        yield
    finally:
        _restore()
