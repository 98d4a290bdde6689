"""Agents that crash or hang, in real commands."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from clusters import wait_until
from toys import Fixed, write_suite

import crlbench
from crlbench.core.errors import Stopped
from crlbench.jobs import stopping, watchdog

AGENT = """
import ctypes, os, resource, time
from pathlib import Path
from toys import Fixed

class Faulty(Fixed):
    def __init__(self, spec, fault=""):
        super().__init__(spec)
        self.fault = fault

    def observe(self, step):
        if self.fault == "segfault":
            if not Path("crashed").exists():
                Path("crashed").touch()
                resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                ctypes.string_at(0)
            return
        if self.fault == "debugged":
            self.fault = ""
            breakpoint()
        Path(f"{os.getpid()}.hung").touch()
        if self.fault == "python":
            time.sleep(300)
        if self.fault == "compiled":
            sum(range(10**12))  # which holds the GIL, and looks for no signal
"""
IMPATIENT = """
import sys
from crlbench.cli import main
from crlbench.jobs import stopping, watchdog
stopping.PATIENCE, watchdog.LAST_SECONDS = 0.2, 2
sys.exit(main())
"""


def start(fault, *words):
    Path("faulty.py").write_text(AGENT)
    words = ["--suite", write_suite(), "--set", f"fault={fault}", *words]
    path = os.pathsep.join(str(Path(__file__).parents[up]) for up in (1, 2))
    return subprocess.Popen(
        [sys.executable, "-c", IMPATIENT, "evaluate", "--agent", "faulty.py:Faulty", *words],
        env=os.environ | {"PYTHONPATH": path},
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )


def test_a_segfault_is_its_runs_failure_and_blocks_no_other_run():
    said = start("segfault", "--seeds", "1,2").communicate()[1]
    assert "Faulty, sequence 0, seed 1: failed: its process died" in said
    assert "Segmentation fault" in said and 'faulty.py", line' in said
    first, second = crlbench.status().runs
    assert (first.state, second.state) == ("failed", "missing")
    assert "Segmentation fault" in first.detail
    assert (
        "[1/2] Faulty, sequence 0, seed 2" in start("segfault", "--seeds", "1,2").communicate()[1]
    )
    assert [run.state for run in crlbench.status().runs] == ["done", "done"]


def test_a_debugger_reaches_the_agent():
    process = start("debugged")
    assert "(Pdb) 42" in process.communicate("p 6 * 7\nc\n")[1] and process.returncode == 0


@pytest.mark.parametrize(
    ("fault", "jobs", "status", "words"),
    [
        ("python", 1, 143, "reached no pause"),
        ("compiled", 1, -signal.SIGKILL, "did not stop on SIGTERM"),
        ("compiled", 2, 143, "Stopped by SIGTERM"),
    ],
)
def test_sigterm_ends_a_hung_agent(fault, jobs, status, words):
    process = start(fault, "--seeds", f"1-{jobs}", "--jobs", str(jobs))
    try:
        wait_until(lambda: process.poll() is not None or len(list(Path().glob("*.hung"))) == jobs)
        time.sleep(0.2)
        process.terminate()
        said = process.communicate(timeout=60)[1]  # which waits for the workers too
    finally:
        process.kill()
    assert process.returncode == status and words in said and "Traceback" not in said
    assert {run.state for run in crlbench.status().runs} == {"missing"}


class SlowToSave(Fixed):
    pickles = True

    def observe(self, step):
        if Path("terminate").exists():
            Path("terminate").unlink()
            time.sleep(0.5)  # so that its next pause is due
            os.kill(os.getpid(), signal.SIGTERM)

    def __getstate__(self):
        time.sleep(2 * stopping.requested())
        return vars(self)


def test_a_checkpoint_may_take_longer_than_a_run_has_to_reach_a_pause(monkeypatch, capsys):
    monkeypatch.setattr(stopping, "PATIENCE", 0.5)
    monkeypatch.setattr(watchdog, "LAST_SECONDS", 1.2)
    Path("terminate").touch()
    with pytest.raises(Stopped):
        crlbench.evaluate(SlowToSave, write_suite())
    crlbench.evaluate(SlowToSave, write_suite())
    assert "resumes at position 0, step 1" in capsys.readouterr().err
