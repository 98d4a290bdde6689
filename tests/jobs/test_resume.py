"""Real processes, really killed."""

import os
import signal
import subprocess
import sys
import time
import tracemalloc
from pathlib import Path

import pytest
from clusters import wait_until
from toys import Averager, assert_same_tables, unseeded, write_suite

import crlbench
from crlbench.core.catalogue import agents_for
from crlbench.core.errors import Stopped
from crlbench.core.run import Run
from crlbench.jobs.checkpoint import Checkpoint
from crlbench.jobs.execution import Job, execute
from crlbench.jobs.planning import make_entry
from crlbench.training.loop import Life

AGENT = """
import os, time
from pathlib import Path

import numpy as np
from crlbench.agents.dqn import Fame

class Pausing(Fame):
    '''Waits to be killed in its third task. It also draws from the global generator.'''

    def act(self, observations):
        if self.steps == 440 and Path("pause").exists():
            Path(f"{os.getpid()}.paused").touch()
            time.sleep(300)
        return np.array([0]) if np.random.random() < 0.1 else super().act(observations)
"""
ARGUMENTS = ["--agent", "pausing.py:Pausing", "--suite", "minatar", "--budget", "smoke"]
STEPS = 150
OFTEN = ["--steps-per-task", str(STEPS), "--checkpoint-every", "0.01"]


def alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout
    return bool(state.strip()) and "Z" not in state


def interrupt(how, jobs):
    Path("pausing.py").write_text(AGENT)
    Path("pause").touch()
    seeds = ["--seeds", f"1-{jobs}", "--jobs", str(jobs)]
    process = subprocess.Popen(
        [sys.executable, "-m", "crlbench", "evaluate", *ARGUMENTS, *OFTEN, *seeds],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_until(lambda: process.poll() is not None or len(list(Path().glob("*.paused"))) == jobs)
    process.send_signal(how)
    said = process.communicate()[1]
    wait_until(lambda: not any(alive(path.stem) for path in Path().glob("*.paused")))
    Path("pause").unlink()
    return process.returncode, said


def finish(jobs, out="results"):
    sizes = {"budget": "smoke", "steps_per_task": STEPS, "seeds": range(1, jobs + 1)}
    return crlbench.evaluate("pausing.py:Pausing", "minatar", out=out, **sizes)


@pytest.mark.parametrize(("how", "jobs"), [(signal.SIGINT, 1), (signal.SIGKILL, 2)])
def test_the_same_command_goes_on_and_gives_the_uninterrupted_results(how, jobs, capsys):
    status, said = interrupt(how, jobs)
    if how == signal.SIGINT:
        assert status == 130 and "Repeat the command" in said and "Traceback" not in said
    resumed = finish(jobs)
    assert capsys.readouterr().err.count("resumes at position 2") == jobs
    assert_same_tables(resumed, finish(jobs, "uninterrupted"))
    assert not list(Path("results/.checkpoints").iterdir())


def test_a_damaged_checkpoint_starts_the_run_again(capsys):
    interrupt(signal.SIGKILL, 1)
    for checkpoint in Path("results/.checkpoints").iterdir():
        checkpoint.write_bytes(checkpoint.read_bytes()[:-1])
    resumed = finish(1)
    assert "is damaged" in capsys.readouterr().err
    assert_same_tables(resumed, finish(1, "uninterrupted"))


def test_every_fault_ends_in_the_uninterrupted_results():
    script = Path(__file__).parents[1] / "faults.py"
    done = subprocess.run([sys.executable, script, "--rounds", "2"], capture_output=True, text=True)
    assert done.stdout.count("2 exact") == 8, done.stderr


@pytest.mark.parametrize("suite", crlbench.list_suites(), ids=lambda suite: suite.name)
def test_every_suite_resumes_exactly_inside_a_task(suite):
    agents, stride = agents_for(suite, suite.actions), suite.budget("smoke").num_envs
    first = suite.sequences_at("smoke")[0][:2]
    short = suite.with_sequences("smoke", [first]).with_steps("smoke", 50 * stride)
    entry = make_entry("random" if "random" in agents else agents[0], short, "smoke")

    def steps_of(reload):
        life, seen = Life(Run(entry, 0, 1), entry.code.load()), []
        checkpoint = Checkpoint(life.run, Path("results"))
        while not life.finished:
            life.advance(100, steps=30 * stride)
            if reload:
                checkpoint.save(life, life.between_tasks)
                life = checkpoint.load(pytest.fail)
            seen += [] if life.envs is None else [life.envs.observations.tobytes()]
        return seen, life.recorder.tables

    assert suite.pickles and steps_of(reload=True) == steps_of(reload=False)


class Terminated(Averager):
    """Gets SIGTERM at its 1,500th step, in its second task, and is then slow enough to pause."""

    def observe(self, step):
        super().observe(step)
        self.steps = getattr(self, "steps", 0) + 1
        if self.steps == 1500 and Path("terminate").exists():
            Path("terminate").unlink()
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(0.6)


@pytest.mark.parametrize("replays", [True, False])
def test_sigterm_saves_the_run_where_it_is(replays, capsys):
    path = write_suite(steps=1000, noise=1.0) if replays else unseeded(steps=1000)
    handler = signal.getsignal(signal.SIGTERM)
    Path("terminate").touch()
    with pytest.raises(Stopped):
        crlbench.evaluate(Terminated, path)
    assert signal.getsignal(signal.SIGTERM) == handler
    assert [run.state for run in crlbench.status().runs] == ["missing"]
    assert_same_tables(
        crlbench.evaluate(Terminated, path), crlbench.evaluate(Terminated, path, out="o")
    )
    assert f"resumes at position 1, step {1500 if replays else 1000:,}" in capsys.readouterr().err


def test_memory_stays_flat_once_replay_is_full():
    suite = crlbench.load_suite("minatar").with_sequences("quick", [["breakout"]])
    settings = {"replay_size": 500, "update_every": 50, "filters": 16, "units": 32}
    entry = make_entry("finetune", suite.with_steps("quick", 20_000), "quick", settings)
    life, held = Life(Run(entry, 0, 1), entry.code.load()), []
    life.advance(100, steps=1000)
    tracemalloc.start()
    for steps in (1000, 9000):
        life.advance(100, steps=steps)
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[1] - held[0] < 4 * 9000  # less than one number a step


class Frugal(Terminated):
    """Keeps out of its pickle what it empties at each boundary anyway."""

    def begin_task(self, task):
        self.replay = []

    def observe(self, step):
        self.replay.append(step)
        super().observe(step)

    def diagnostics(self):
        return {"held": len(self.replay)}

    def __getstate__(self):
        return vars(self) | {"replay": []}


class Boastful(Frugal):
    pickles = True


def test_an_agent_that_chooses_what_to_pickle_is_saved_only_at_boundaries(capsys):
    path = write_suite(steps=1000)
    Path("terminate").touch()
    with pytest.raises(Stopped):
        crlbench.evaluate(Frugal, path)
    assert_same_tables(crlbench.evaluate(Frugal, path), crlbench.evaluate(Frugal, path, out="o"))
    said = capsys.readouterr().err
    assert "give the class pickles = True" in said and "position 1, step 1,000" in said
    assert not crlbench.check(Frugal, path).findings
    assert "behaves differently" in crlbench.check(Boastful, path).findings[0].problem


def test_short_trips_finish_a_run_whose_environment_does_not_replay():
    entry = make_entry(Averager, crlbench.load_suite(path := unseeded()), "quick")
    run = Run(entry, 0, 1)
    for _ in range(6):  # each stops after one step, unless its checkpoint would be of no use
        execute(Job(run, Path("results"), 1e-9, stop_after=0), lambda *event: None)
    assert_same_tables(crlbench.load_results("results"), crlbench.evaluate(Averager, path, out="o"))


def test_a_process_that_an_agent_forks_can_still_be_terminated():
    class Forking(Averager):
        def diagnostics(self):
            if not (child := os.fork()):
                os._exit(signal.getsignal(signal.SIGTERM) == signal.SIG_DFL)
            return {"ends": os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])}

    assert set(crlbench.evaluate(Forking, write_suite(bins=1)).diagnostics["value"]) == {1}
