import contextlib
import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from toys import Averager, give_constants, write_suite

import crlbench
from crlbench.core.run import Run
from crlbench.jobs import progress
from crlbench.jobs.execution import Progress
from crlbench.jobs.planning import make_entry

EVALUATE = "evaluate --agent fame --suite minatar"


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("evalute", "Did you mean 'evaluate'"),
        ("evaluate --suite minatar", "--agent"),
        ("evaluate --agent fam --suite minatar", "Did you mean 'fame'"),
        ("evaluate --agent fame --suite miniatari", "Did you mean 'minatar'"),
        (f"{EVALUATE} --budget quik", "Did you mean 'quick'"),
        (f"{EVALUATE} --set learningrate=1", "Did you mean 'learning_rate'"),
        (f"{EVALUATE} --set learning_rate", "not KEY=VALUE"),
        (f"{EVALUATE} --set learning_rate=fast", "valid number"),
        (f"{EVALUATE} --set learning_rate=-1", "greater than 0"),
        (f"{EVALUATE} --set learning_rate=nan", "finite"),
        (f"{EVALUATE} --set batch_size=1.5", "valid integer"),
        (f"{EVALUATE} --set selection=best", "'mean' or 'test'"),
        (f"{EVALUATE} --set replay_size=10", "at least batch_size"),
        (f"{EVALUATE} --set epsilon=0.1 --set epsilon=0.2", "given twice"),
        (f"{EVALUATE} --suite chain", "--suite takes one value"),
        (f"{EVALUATE} --seeds 1 --seeds=2", "--seeds takes one value"),
        (f"{EVALUATE} --jobs 1 --jobs 2", "--jobs takes one value"),
        (f"{EVALUATE} --sbatch qos=a --sbatch qos=b", "qos is given twice"),
        ("compare fame reset --budget quick --budget paper", "--budget takes one value"),
        (f"{EVALUATE} --sequences 0-10", "no sequence 10"),
        (f"{EVALUATE} --seeds 3-1", "not a list"),
        (f"{EVALUATE} --seeds 1-99999999999", "more than 100,000"),
        (f"{EVALUATE} --seeds 1 --full", "not both"),
        (f"{EVALUATE} --jobs 0", "--jobs must be"),
        (f"{EVALUATE} --steps-per-task 0", "--steps-per-task must be"),
        (f"{EVALUATE} --executor cloud", "Unknown executor"),
        (f"{EVALUATE} --device gpu", "Unknown device"),
        (f"{EVALUATE} --device cuda:{torch.cuda.device_count()}", "no GPU"),
        (f"{EVALUATE} --out {__file__}/results", "Cannot write to"),
        (f"{EVALUATE} --name \x1b[2J", "printable"),
        ("leaderboard --suite minatar --format tex", "Did you mean 'latex'"),
        ("leaderboard --suite minatar --results nowhere", "no results folder nowhere"),
        ("verify nowhere", "no leaderboards folder"),
    ],
)
def test_a_mistake_exits_2_before_any_training(command, said, cli):
    assert said in cli(*command.split(), status=2)
    assert not Path("results").exists()


def test_an_option_may_be_repeated_with_the_same_value(cli):
    assert cli("leaderboard", "--suite", "random-walk", "--suite", "random-walk")


def test_an_agent_that_does_not_fit_is_refused_with_those_that_do(cli):
    suite = write_suite(tasks={name: {"env": "Pendulum-v1"} for name in "ab"})
    said = cli("evaluate", "--agent", "pt-dqn", "--suite", suite, status=2)
    assert "must be discrete" in said
    assert "Agents that fit: average, clear, clonex, continual-backprop, ewc, experts" in said


def test_settings_are_read_as_their_types(cli):
    changes = ["replay-size=1e3", "epsilon=0", "reinitialise=True", "learning_rate=.002"]
    words = [word for change in changes for word in ("--set", change)]
    cli("evaluate", "--agent", "largebuffer", "--suite", write_suite(), *words)
    run = crlbench.load_results("results").runs.row(0, named=True)
    assert run["overrides"] == json.dumps(
        {"epsilon": 0.0, "learning_rate": 0.002, "reinitialise": True, "replay_size": 1000}
    )
    assert run["needs"] == "boundaries"


def test_a_run_ends_with_its_matrix_its_metrics_and_the_others_on_that_run(cli):
    suite = give_constants(write_suite())
    crlbench.evaluate(Averager, suite, full=True)
    out = cli("evaluate", "--agent", "toys:Fixed", "--suite", suite, "--set", "lever=1")
    lines = [" ".join(line.split()) for line in out.splitlines()]
    assert "1 b 8.00 4.00 8.00" in lines
    assert "Average performance 0.250, forward transfer -0.667, forgetting 0.000" in out
    assert any("Averager boundaries 1/6" in line for line in lines)


def test_a_failed_run_exits_1(cli):
    words = ["--agent", "toys:Fixed", "--suite", write_suite(), "--set", "lever=9"]
    assert "1 of 1 runs failed" in cli("evaluate", *words, status=1)


def test_list_shows_what_runs_where_and_an_agents_settings(cli):
    assert max(map(len, (out := cli("list")).splitlines())) <= 80
    assert len(out.splitlines()) <= 24
    assert all(name in out for name in crlbench.list_agents())
    details = cli("list", "--suite", "minatar")
    assert "fame-guided" in details and "50,000 steps" in details and "etd" not in details
    assert "y-chain" in cli("list", "--agent", "etd")  # which does not fit MinAtar
    assert "37400" in cli("list", "--agent", "fame", "--budget", "paper")


@pytest.mark.parametrize(
    ("command", "absent"),
    [
        ("--help", "numpy polars torch gymnasium"),
        ("list", "torch gymnasium minatar numba polars"),
        ("list --agent fame", "torch minatar polars"),
        ("leaderboard --suite minatar", "torch gymnasium minatar numba"),
        (f"{EVALUATE} --budget smoke", "torch"),
    ],
)
def test_heavy_packages_load_late(command, absent):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "crlbench", *command.split()],
        capture_output=True,
        text=True,
        check=True,
    )
    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "argparse" in loaded and not loaded & set(absent.split())


def test_progress_is_plain_lines_off_a_terminal(monkeypatch, capsys):
    run = Run(make_entry("random", crlbench.load_suite("minatar"), "quick"), 7, 1)
    monkeypatch.setattr(progress.time, "monotonic", iter([0, 3, 13]).__next__)
    display = progress.Display(1, quiet=False)
    for report in (0, 0, 0, None), (0.1, 0, 35_000, 1.0), (0.2, 1, 70_000, 4.25):
        display.update(run, Progress(*report))
    monkeypatch.undo()
    assert capsys.readouterr().err == (
        "random, sequence 7, seed 1: task 2/7 space-invaders, "
        "3,500 steps/s, score 4.25, 0:01:20 left\n"
    )


DAWDLING = """
import time
from crlbench.agents.uniform import Random

class Dawdling(Random):
    def observe(self, step):
        time.sleep(0.01)
"""


def test_progress_is_a_live_bar_on_a_terminal():
    Path("slow.py").write_text(DAWDLING)
    screen, terminal = pty.openpty()
    words = ["evaluate", "--agent", "slow.py:Dawdling", "--suite", "minatar", "--budget", "smoke"]
    words += ["--steps-per-task", "30"]
    process = subprocess.Popen(
        [sys.executable, "-m", "crlbench", *words],
        stdout=subprocess.PIPE,
        stderr=terminal,
        env=os.environ | {"TERM": "xterm", "COLUMNS": "80"},
    )
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError), os.fdopen(screen, "rb", 0) as stream:
        while chunk := stream.read(4096):
            shown += chunk
    assert b"\x1b" not in process.communicate()[0]
    assert b"\x1b[2K" in shown and b"steps/s" in shown and b"left" in shown
