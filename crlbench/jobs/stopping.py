"""Stopping at the next pause when a signal asks, so that runs can be saved first."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator
from typing import Any

received: set[int] = set()
_replaced: dict[int, Any] = {}  # the handlers from before


def _restore() -> None:
    """Also in a process that an agent forks, which `terminate()` must still end."""
    while _replaced:
        number, handler = _replaced.popitem()
        signal.signal(number, handler)
        received.discard(number)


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
        _replaced[number] = signal.signal(number, lambda number, _: received.add(number))
    try:
        yield
    finally:
        _restore()
