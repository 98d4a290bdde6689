"""Disks without flock, NFS's caches and a large site's Slurm, all simulated."""

import errno
import fcntl
import os
import re
import signal
import socket
import time
from pathlib import Path

import pytest
from toys import Fixed, write_suite

import crlbench
from crlbench import RunError, UsageError
from crlbench.jobs import ledger, stopping
from crlbench.jobs.execution import execute
from crlbench.jobs.executors import local, slurm
from crlbench.jobs.placement import Placement

OUT = Path("results")


@pytest.fixture(params=[errno.ENOSYS, errno.ENOLCK], ids=errno.errorcode.get)
def without_flock(request, monkeypatch):
    def flock(*_):
        raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr(fcntl, "flock", flock)


def leave_a_lease(name, age):
    """As a job does that is killed on another node, whose processes cannot be seen from here."""
    held = ledger.lock(OUT, name)
    assert ledger.take(held)
    text = (path := Path(held.lock_file)).read_text()
    held.release()
    assert socket.gethostname() in text
    path.write_text(text.replace(socket.gethostname(), "another-node"))
    os.utime(path, (time.time() - age,) * 2)


def test_without_flock_a_killed_jobs_run_is_taken_over_once_its_lease_lapses(without_flock, capsys):
    (run_id,) = crlbench.evaluate(Fixed, write_suite(), out="elsewhere").runs["run_id"]
    leave_a_lease(run_id, age=0)
    assert ledger.is_held(OUT, run_id)
    (OUT / f".ledger/{run_id}.lease").unlink()
    leave_a_lease(run_id, age=ledger.LEASE_SECONDS - 1)
    assert crlbench.evaluate(Fixed, write_suite()).runs["run_id"].to_list() == [run_id]
    assert [run.state for run in crlbench.status().runs] == ["done"]
    assert not list(OUT.glob(".ledger/*.lease"))


def test_a_living_holder_renews_its_lease(without_flock, monkeypatch):
    monkeypatch.setattr(ledger, "LEASE_SECONDS", 3.0)
    held = ledger.lock(OUT, "run")
    assert ledger.take(held)
    os.utime(held.lock_file, (0, 0))
    while not Path(held.lock_file).stat().st_mtime:
        time.sleep(0.02)
    assert not ledger.take(ledger.lock(OUT, "run"))
    held.release()
    assert not ledger.is_held(OUT, "run")


SBATCH = """
for script; do :; done
cat "$script" >> submitted
cluster=$(sed -n 's/^#SBATCH --clusters=//p' "$script")
cluster=${cluster:-${SBATCH_CLUSTERS:-home}}
echo "7 PENDING" >> "queue-$cluster"
echo "Submitted batch job 7 on cluster $cluster"
"""
# Its partition is hidden, and it obeys SQUEUE_STATES.
SQUEUE = """
cluster=home
for word; do
  case $word in
    --clusters=*) cluster=${word#*=}; echo "CLUSTER: $cluster" ;;
    --all) all=1 ;;
  esac
done
[ -z "$all" ] || grep -s "$SQUEUE_STATES" "queue-$cluster"
exit 0
"""
SCONTROL = """
echo "$@" >> asked
[ "$(wc -l < asked)" -ge 3 ]
"""


@pytest.fixture
def site(tmp_path, monkeypatch):
    """Slurm's commands, as scripts. Gives the jobs that are submitted, which never start."""
    (folder := tmp_path / "bin").mkdir()
    scripts = {"sbatch": SBATCH, "squeue": SQUEUE, "scontrol": SCONTROL, "srun": ""}
    for name, text in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\n{text}")
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    for module, name in (slurm, "FIRST_POLL"), (slurm, "LONGEST_POLL"), (local, "POLL_SECONDS"):
        monkeypatch.setattr(module, name, 0.01)
    monkeypatch.setattr(slurm, "RETRY_SECONDS", 0)
    jobs = []
    monkeypatch.setattr(slurm, "_Task", lambda job: jobs.append(job) or print)
    write_suite()
    return jobs


def submit(agent="random", **options):
    return crlbench.evaluate(agent, "levers.toml", executor="slurm", **options)


def asked_of_sbatch(pattern):
    return re.findall(f"#SBATCH --({pattern}.*)", Path("submitted").read_text())


@pytest.mark.parametrize("way", ["the default cluster", "an option", "a variable"])
def test_a_live_job_is_found_wherever_it_waits(site, way, monkeypatch):
    monkeypatch.setenv("SQUEUE_STATES", "RUNNING")
    with monkeypatch.context() as patch:
        if way == "a variable":
            patch.setenv("SBATCH_CLUSTERS", "far")
        submit(detach=True, sbatch={"clusters": "far"} if way == "an option" else {})
    submit(detach=True)
    assert len(site) == 1 and [run.state for run in crlbench.status().runs] == ["waiting"]
    next(Path().glob("queue-*")).unlink()
    (run,) = crlbench.status().runs
    assert run.state == "failed" and run.detail.endswith("/7_0_log.out")


def test_a_job_that_succeeded_is_done_although_nfs_hides_its_results_for_a_while(site, monkeypatch):
    polls = []

    def queue(jobs):
        """The job has ended at once, and its file is first seen at the sixth poll after that."""
        polls.extend(jobs)
        if len(polls) == 6:
            execute(site[0], lambda *event: None)
        return {}

    monkeypatch.setattr(slurm, "queue", queue)
    assert len(submit().runs) == 1


def test_a_job_that_left_nothing_fails_once_the_disk_has_had_its_time(site, monkeypatch):
    monkeypatch.setattr(slurm, "queue", lambda jobs: {})
    monkeypatch.setattr(slurm, "DISK_SECONDS", 0.05)
    with pytest.raises(RunError) as raised:
        submit()
    assert raised.value.blameless


@pytest.mark.parametrize(
    ("options", "variable", "sent"),
    [
        ({}, "UNRELATED", ["mem=8G"]),
        ({"sbatch": {"mem-per-cpu": "2G"}}, "UNRELATED", ["mem-per-cpu=2G"]),
        ({"sbatch": {"mem_per_gpu": "2G"}}, "UNRELATED", ["mem-per-gpu=2G"]),
        ({}, "SBATCH_MEM_PER_CPU", []),
    ],
)
def test_memory_is_asked_for_in_one_way(site, options, variable, sent, monkeypatch):
    monkeypatch.setenv(variable, "2G")
    submit(detach=True, **options)
    assert asked_of_sbatch("mem") == sent


def test_two_ways_of_asking_for_memory_are_refused():
    with pytest.raises(UsageError, match="--memory or --sbatch mem-per-cpu"):
        Placement("slurm", memory="8G", sbatch={"mem-per-cpu": "2G"})


@pytest.mark.parametrize(
    ("agent", "options", "device", "reserved"),
    [
        ("finetune", {"gpus": 1}, "cuda", ["gres=gpu:1"]),
        ("finetune", {"gpus": 1, "device": "cpu"}, "cpu", []),
        ("finetune", {"device": "cuda", "sbatch": {"gpus": "a100:1"}}, "cuda", ["gpus=a100:1"]),
        ("finetune", {}, "cpu", []),
        ("random", {"gpus": 1}, "cpu", []),
        (Fixed, {"gpus": 2}, "cuda", ["gres=gpu:2"]),
    ],
)
def test_a_gpu_is_reserved_only_for_a_run_that_uses_it(site, agent, options, device, reserved):
    submit(agent, detach=True, **options)
    assert (site[0].run.entry.public.device, asked_of_sbatch("g")) == (device, reserved)


@pytest.mark.parametrize(("received", "times"), [({}, 3), ({signal.SIGTERM: 0.0}, 1)])
def test_a_requeue_is_asked_for_again_unless_the_job_is_ending(site, received, times, monkeypatch):
    monkeypatch.setattr(stopping, "received", received)
    slurm.requeue("7_1")
    assert Path("asked").read_text() == "requeue 7_1\n" * times
