"""Stopping at the next pause when a signal asks, so that runs can be saved first."""

import contextlib
import signal
import threading
from collections.abc import Iterator

received: set[int] = set()


def requested() -> bool:
    return bool(received)


@contextlib.contextmanager
def on_signals(*numbers: int) -> Iterator[None]:
    """Note these signals, in place of their usual effect. Only the main thread can."""
    main = threading.current_thread() is threading.main_thread()
    handlers = {
        number: signal.signal(number, lambda number, _: received.add(number))
        for number in (numbers if main else ())
    }
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        received.difference_update(handlers)
