"""Break a command in many ways, repeat it, and demand the uninterrupted results every time.

    python tests/faults.py --rounds 50

Each command is a real process, forked so that it starts at once.
"""

import argparse
import contextlib
import os
import random
import resource
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import psutil
from toys import Averager, write_suite

import crlbench.commands.evaluate
import crlbench.results.tables
from crlbench.results import store

RUNS, STEPS = 3, 600
OUT = Path("results")


class Laden(Averager):
    """Its checkpoint takes a while to write, and every step shows in its diagnostics."""

    def __init__(self, spec):
        super().__init__(spec)
        self.ballast, self.total = np.zeros(50_000), 0.0

    def observe(self, step):
        super().observe(step)
        self.total += step.rewards[0] * np.random.random()

    def diagnostics(self):
        return {"total": self.total}


class Command:
    def __init__(self, jobs=1, prepare=None):
        self.said, writing = os.pipe()
        self.pid = os.fork()
        if self.pid:
            os.close(writing)
            return
        status = 1
        try:
            os.dup2(writing, 2)
            prepare and prepare()
            options = {"seeds": range(1, RUNS + 1), "jobs": jobs, "checkpoint_every": 0.003}
            crlbench.evaluate("faults:Laden", "levers.toml", out=OUT, **options)
            status = 0
        except (crlbench.RunError, crlbench.UsageError, OSError) as error:
            print(error, file=sys.stderr)
            status = 3
        except SystemExit as error:
            status = error.code
        finally:
            sys.stderr.flush()
            os._exit(status)

    def wait(self):
        """Its status. Its pipe closes only when its workers have ended too."""
        with os.fdopen(self.said) as said:
            self.text = said.read()
        return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])

    def running(self):
        return psutil.Process(self.pid).status() != psutil.STATUS_ZOMBIE

    def wait_for_work(self):
        while self.running() and not checkpoints():
            time.sleep(0.002)


def checkpoints():
    return sorted(path for kind in ("task", "step") for path in OUT.glob(f".checkpoints/*.{kind}"))


def signalled(rng, number, jobs=1):
    command = Command(jobs)
    if jobs > 1 or number == signal.SIGTERM:
        command.wait_for_work()
    time.sleep(rng.uniform(0, SECONDS / 2 / jobs))
    os.kill(command.pid, number)
    return command.wait()


# Each fault says whether it struck before the command had ended.


def kill_at_a_random_moment(rng):
    return signalled(rng, signal.SIGKILL) == -signal.SIGKILL


def kill_a_command_that_has_workers(rng):
    return signalled(rng, signal.SIGKILL, jobs=2) == -signal.SIGKILL


def sigterm(rng):
    return signalled(rng, signal.SIGTERM, jobs=rng.choice([1, 1, 2])) == 143


def kill_in_the_middle_of_a_write(rng):
    kind = rng.choice([".parquet", ".task", ".step"])
    writes, share = iter(range(rng.randrange(RUNS), -1, -1)), rng.random()

    def fsync(descriptor):
        alike = {path.stat().st_ino for path in OUT.rglob(f".*{kind}.*.partial")}
        if os.fstat(descriptor).st_ino in alike and not next(writes):
            os.ftruncate(descriptor, int(share * os.fstat(descriptor).st_size))
            os.kill(os.getpid(), signal.SIGKILL)

    return Command(prepare=lambda: setattr(os, "fsync", fsync)).wait() == -signal.SIGKILL


def a_dead_worker(rng):
    command = Command(jobs=2)
    command.wait_for_work()
    with contextlib.suppress(psutil.Error, IndexError):
        rng.choice(psutil.Process(command.pid).children()).kill()
    return command.wait() == 3 and "its process died" in command.text


def a_full_disk(rng):
    """No file may grow past a size that stops the ledger, the results or only the checkpoints."""
    size = rng.choice([0, 5000, 100_000])
    command = Command(prepare=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size)))
    status = command.wait()
    assert status == (0 if size == 100_000 else 3) and "File too large" in command.text, (
        command.text
    )
    return True


def a_truncated_checkpoint(rng):
    signalled(rng, signal.SIGKILL)
    files = checkpoints()
    for path in rng.sample(files, rng.randint(1, len(files))) if files else ():
        os.truncate(path, rng.randrange(path.stat().st_size))
    return bool(files)


def two_commands_at_once(rng):
    first = Command()
    time.sleep(rng.uniform(0, SECONDS / 4))
    commands = first, Command()
    assert [command.wait() for command in commands] == [0, 0]
    assert sum(command.text.count("done in") for command in commands) == RUNS
    return True


FAULTS = [
    kill_at_a_random_moment,
    kill_in_the_middle_of_a_write,
    kill_a_command_that_has_workers,
    sigterm,
    a_dead_worker,
    a_full_disk,
    a_truncated_checkpoint,
    two_commands_at_once,
]


def finish():
    """Repeat the command, and give what it leaves."""
    command = Command()
    assert command.wait() == 0, command.text
    assert not list(OUT.glob(".checkpoints/*")), list(OUT.glob(".checkpoints/*"))
    files = [path for path in sorted(OUT.glob("levers/**/*")) if path.is_file()]
    found = [
        store.read(path).select(["run_id", "steps", *store.TABLES]).to_pylist() for path in files
    ]
    shutil.rmtree(OUT)
    return found, "resumes" in command.text


def main(rounds, seed):
    global SECONDS
    rng, resumed = random.Random(seed), Counter()
    write_suite(steps=STEPS, noise=1.0)
    finish()  # which imports the agent
    start = time.monotonic()
    expected, _ = finish()
    SECONDS = time.monotonic() - start
    assert len(expected) == RUNS
    for fault in FAULTS:
        for _ in range(rounds):
            while not fault(rng):
                assert finish()[0] == expected, fault.__name__
            found, from_checkpoint = finish()
            assert found == expected, fault.__name__
            resumed[fault] += from_checkpoint
        name = fault.__name__.replace("_", " ")
        print(f"{name}: {rounds} exact, {resumed[fault]} from a checkpoint", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=50, help="of each fault")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        main(options.rounds, options.seed)
