"""A small process that watches a command whose runs are made in the command's own process.

After a crash, or while compiled code hangs, no Python runs there to say so or to stop. This file
is also the watcher's program, so it imports only the standard library.
"""

import contextlib
import faulthandler
import json
import os
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

DIED = "failed: its process died"
LAST_SECONDS = 5  # for a run that is told to give up, before it is killed
_undo: list[Callable[[], object]] = []


def _detach() -> None:
    """Also in a process that an agent forks, whose signals and crashes are not the run's."""
    while _undo:
        _undo.pop()()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_detach)


@contextlib.contextmanager
def watched(patience: float) -> Iterator[Callable[..., None]]:
    """Gives `tell`, which takes the name and the failure file of the run in hand, or nothing.

    While a run is in hand, a crash is its failure, and it has `patience` seconds to heed SIGTERM.
    """
    if _undo or os.name != "posix" or threading.current_thread() is not threading.main_thread():
        yield lambda *run: None
        return
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    watcher = subprocess.Popen(
        [sys.executable, "-I", "-S", __file__, *map(str, (os.getpid(), reading, patience))],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        pass_fds=[reading],
        start_new_session=True,  # so that Ctrl-C does not reach it
    )
    os.close(reading)
    orders = watcher.stdin
    assert orders is not None

    def tell(*run: object) -> None:
        with contextlib.suppress(BrokenPipeError):
            orders.write(json.dumps([str(part) for part in run]).encode() + b"\n")

    # Python's C handlers write each signal's number and a crash's stack, whatever holds the GIL.
    earlier = signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
    restore = (
        (lambda: faulthandler.enable(2)) if faulthandler.is_enabled() else faulthandler.disable
    )
    faulthandler.enable(writing, all_threads=False)
    _undo.extend([orders.close, lambda: os.close(writing), restore])
    _undo.append(lambda: signal.set_wakeup_fd(earlier))
    try:
        yield tell
    finally:
        watcher.kill()
        watcher.wait()
        _detach()


def _watch(parent: int, alarms: int, patience: float) -> None:
    heard, orders, asked = b"", b"[]\n", None
    escalation = [(patience + 0.5, signal.SIGTERM), (patience + LAST_SECONDS, signal.SIGKILL)]
    pipes, run = [0, alarms], list[Any]()
    while pipes:  # they close when the command ends
        for pipe in select.select(pipes, [], [], 0.2)[0]:
            if not (data := os.read(pipe, 65536)):
                pipes.remove(pipe)
            elif pipe == alarms:
                heard = (heard + data)[-65536:]
            else:
                *_, order, rest = (orders + data).split(b"\n")
                run, orders = json.loads(order), order + b"\n" + rest
        if asked is None and signal.SIGTERM in heard:
            asked = time.monotonic()
        overdue = asked and escalation and time.monotonic() - asked > escalation[0][0]
        if run and overdue and os.getppid() == parent:
            os.kill(parent, escalation.pop(0)[1])
    _, crashed, stack = heard.decode(errors="replace").partition("Fatal Python error: ")
    cause, _, stack = stack.partition("\n\n")
    stack = stack.partition("\nExtension modules")[0].strip()
    if crashed and run:
        text = f"{run[0]}: {DIED}.\n{stack}\n{cause}."
        with contextlib.suppress(OSError):
            Path(run[1]).write_text(text + "\n", "utf-8")
        text += "\ncrlbench: Repeat the command to go on; it makes this run last."
    elif run:
        why = (
            "did not stop on SIGTERM, and was killed"
            if not escalation
            else "ended the process, or was killed"
        )
        text = f"crlbench: {run[0]} {why}. Repeat the command to go on."
    else:
        text = f"{cause}\n{stack}".strip()
    if text:
        print(text, file=sys.stderr)


if __name__ == "__main__":
    _watch(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]))
