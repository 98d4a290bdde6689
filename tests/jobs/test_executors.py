"""A real Dask scheduler with two workers, and a real Slurm, both on loopback."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from clusters import AGENT, ARGUMENTS, wait_until, write_project
from toys import assert_same_tables, write_suite

import crlbench
from crlbench import RunError, UsageError
from crlbench.jobs.executors import slurm
from crlbench.jobs.placement import Placement


@pytest.fixture(scope="module")
def dask(tmp_path_factory):
    """Its processes start in a folder of their own, and cannot import what lies in the test's."""
    folder = tmp_path_factory.mktemp("dask")
    shared = ["--host", "127.0.0.1", "--no-dashboard", "--scheduler-file", "scheduler.json"]
    commands = [
        ["distributed.cli.dask_scheduler", "--port", "0"],
        *[["distributed.cli.dask_worker", "--nthreads", "1", "--local-directory", "."]] * 2,
    ]
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", *command, *shared, "--dashboard-address", "127.0.0.1:0"],
            cwd=folder,
            stderr=subprocess.DEVNULL,
        )
        for command in commands
    ]
    file = folder / "scheduler.json"
    wait_until(lambda: file.exists() and file.read_text().endswith("}"))
    yield json.loads(file.read_text())["address"], [psutil.Process(p.pid) for p in processes[1:]]
    for process in processes[::-1]:
        for child in psutil.Process(process.pid).children(recursive=True):
            child.kill()
        process.kill()
        process.wait()


def serves_runs(process):
    try:
        return "serve()" in " ".join(process.cmdline())
    except psutil.NoSuchProcess:  # it has ended since it was listed
        return False


def run_processes(workers):
    found = [child for worker in workers for child in worker.children(recursive=True)]
    return [one for one in found if serves_runs(one)]


def evaluate(out, **options):
    return crlbench.evaluate("hers.py:Hers", "lakes.toml", seeds=[1, 2], out=out, **options)


def start(address, *words):
    where = ["--executor", "dask", "--address", address]
    command = [sys.executable, "-m", "crlbench", "evaluate", *ARGUMENTS, *where, *words]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_dask_takes_her_files_survives_a_dead_worker_and_gives_the_local_results(dask):
    address, workers = dask
    write_project()
    expected = evaluate("local")
    Path("slow").touch()
    command = start(address, "--checkpoint-every", "0.5")
    wait_until(lambda: list(Path("results").glob(".checkpoints/*.step")) and run_processes(workers))
    for name in ("hers.py", "her_helpers.py", "her_envs.py"):  # as on a machine that never had them
        Path(name).rename(f"{name}.away")
    run_processes(workers)[0].parent().kill()
    wait_until(lambda: list(Path().glob("unpacked")))
    Path("slow").unlink()
    said = command.communicate()[1]
    assert command.returncode == 0 and "resumes at position" in said, said
    assert_same_tables(crlbench.load_results("results"), expected)
    assert not list(Path("results/.checkpoints").iterdir())


def test_no_dask_run_outlives_its_command(dask):
    address, workers = dask
    write_project()
    Path("slow").touch()
    command = start(address)
    wait_until(lambda: run_processes(workers) and list(Path().glob("*.started")))
    assert {run.state for run in crlbench.status().runs} == {"waiting"}
    command.kill()
    command.communicate()
    wait_until(lambda: not run_processes(workers), seconds=60)
    assert {run.state for run in crlbench.status().runs} == {"missing"}


def test_composed_methods_on_dask_give_the_local_results(dask, cli):
    cli("new-agent", "Anchor")
    tasks = {name: {"env": "CartPole-v1"} for name in "ab"}
    agent, suite = "anchor.py:Anchor+redo", write_suite(steps=100, tasks=tasks)
    settings = {"batch_size": 8, "period": 20}
    there = {"executor": "dask", "address": dask[0]}
    assert_same_tables(
        crlbench.evaluate(agent, suite, settings=settings, out="dask", **there),
        crlbench.evaluate(agent, suite, settings=settings),
    )


def test_dask_keeps_agents_and_writes_events_on_a_shared_disk(dask):
    write_project()
    there = {"executor": "dask", "address": dask[0], "keep": "tasks", "tensorboard": "tb"}
    run = crlbench.evaluate("hers.py:Hers", "lakes.toml", **there).runs["run_id"].item()
    assert [crlbench.load_agent("results", run, position).steps for position in (0, 1)] == [
        500,
        1000,
    ]
    assert len(list(Path("tb").rglob("events.out.tfevents.*"))) == 1


def test_a_failure_on_dask_comes_back_with_its_traceback(dask, cli, capsys):
    write_project(AGENT.replace("self.steps += 1", "raise KeyError('her bug')"))
    with pytest.raises(RunError, match="2 of 2"):
        evaluate("results", executor="dask", address=dask[0])
    assert "in observe" in capsys.readouterr().err
    assert cli("status").count("KeyError: 'her bug'") == 2


SCRIPT = """
import pathlib, sys
import crlbench, her_helpers, hers
from crlbench.jobs.executors import dask

class Mine(hers.Hers):
    def diagnostics(self):
        return {"edited": hasattr(her_helpers, "EDITED")}

def edit_and_send(*arguments, send=dask._send):
    with open("her_helpers.py", "a") as file:
        file.write("\\nEDITED = True")
    return send(*arguments)

dask._send = edit_and_send
crlbench.evaluate(Mine, "lakes.toml", executor="dask", address=sys.argv[1])
"""


def test_a_class_in_her_script_goes_with_its_modules_as_they_were(dask):
    write_project()
    Path("script.py").write_text(SCRIPT)
    subprocess.run([sys.executable, "script.py", dask[0]], check=True)
    assert set(crlbench.load_results("results").diagnostics["value"]) == {0}


def test_slurm_runs_an_array_that_survives_pre_emption_and_logging_out(program):
    for name in ("slurmctld", "slurmd", "munged", "unshare", "ip"):
        program(name)
    # In namespaces of its own, it has only a loopback, and every daemon ends with it.
    alone = ["unshare", "--net", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child"]
    if subprocess.run([*alone, "true"]).returncode:
        pytest.skip("a Slurm of its own needs root, and namespaces")
    script = Path(__file__).parents[1] / "clusters.py"
    done = subprocess.run([*alone, sys.executable, script], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert_same_tables(crlbench.load_results("results"), evaluate("local"))


def test_slurm_options_reach_sbatch():
    where = Placement(
        "slurm", partition="a b", time="1-02:30:00", memory="20g", sbatch={"qos": "x"}
    )
    found = slurm.parameters(where, gpu=True)
    assert [found[key] for key in ("partition", "time", "mem", "gres")] == [
        "a b",
        1590,
        "20G",
        "gpu:1",
    ]
    assert found["additional_parameters"] == {"requeue": True, "qos": "x"}


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"partition": "gpu"}, "--partition needs --executor slurm"),
        ({"executor": "dask"}, "needs the scheduler's --address"),
        ({"executor": "slurm", "time": "2h"}, "--time is minutes"),
        ({"executor": "slurm", "memory": "8"}, "--memory is a size"),
        ({"executor": "slurm", "partition": "a\nrm x"}, "sbatch has no option"),
        ({"executor": "dask", "address": "nonsense://x"}, "No Dask scheduler"),
        ({"checkpoint_every": 0}, "must be above 0"),
    ],
)
def test_a_bad_placement_is_refused(options, said):
    write_project()
    with pytest.raises(UsageError, match=said):
        evaluate("results", **options)


def test_a_missing_engine_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "submitit", None)
    with pytest.raises(UsageError, match=r'pip install "\.\[slurm\]"'):
        Placement("slurm")


def test_folders_from_several_machines_merge_by_copying():
    write_project()
    for out, seeds in ("one", [1, 2]), ("other", [2, 3]):
        crlbench.evaluate("hers.py:Hers", "lakes.toml", seeds=seeds, out=out)
        shutil.copytree(out, "results", dirs_exist_ok=True)
    (row,) = crlbench.leaderboard("lakes.toml").rows
    assert (row.status, len(row.scores)) == ("complete", 3)
    assert [run.state for run in crlbench.status().runs] == ["done"] * 3
