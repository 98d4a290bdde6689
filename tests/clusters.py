"""A user's project for the cluster tests. As a script, her day with a real one-node Slurm.

The script needs root, and network, host-name and process namespaces of its own.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

AGENT = """
import os, time
from pathlib import Path

import numpy as np
from her_helpers import FOLDER

class Hers:
    def __init__(self, spec):
        self.values, self.steps, self.slow = np.zeros(4), 0, True

    def act(self, observations):
        self.slow = self.slow and (FOLDER / "slow").exists()
        if self.slow:
            (FOLDER / f"{os.getpid()}.started").touch()
            if Path(__file__).parent != FOLDER:
                (FOLDER / "unpacked").touch()
            time.sleep(0.3)
        return np.random.randint(4, size=1)

    def observe(self, step):
        self.steps += 1
        self.values[step.actions] += step.next_observations

    def policy(self, task):
        return lambda observations, rng: np.full(len(observations), self.values.argmax())

    def diagnostics(self):
        return {"values": self.values}
"""
SUITE = """
name = "lakes"
version = 1
sequences = [["a", "a"]]
tasks.a.env = "her_envs:Lake-v0"
evaluation.episodes = 2
budgets.quick.steps_per_task = 500
"""
ENVS = """
import gymnasium
gymnasium.register("Lake-v0", "gymnasium.envs.toy_text:FrozenLakeEnv")
"""
ARGUMENTS = ["--agent", "hers.py:Hers", "--suite", "lakes.toml", "--seeds", "1,2"]
CONFIGURATION = """
ClusterName=test
SlurmctldHost=localhost
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
KillWait=4
NodeName=localhost CPUs=2 RealMemory=64000
PartitionName=low Nodes=ALL Default=YES PriorityTier=1
PartitionName=high Nodes=ALL PriorityTier=2 PreemptMode=OFF
"""


def write_project(agent=AGENT):
    Path("hers.py").write_text(agent)
    Path("her_helpers.py").write_text(f"import pathlib\nFOLDER = pathlib.Path({str(Path.cwd())!r})")
    Path("her_envs.py").write_text(ENVS)
    Path("lakes.toml").write_text(SUITE)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def shell(*words, status=0):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True)
    assert status in (done.returncode, None), (words, done.stdout, done.stderr)
    return done.stdout + done.stderr


def start_slurm():
    folder = Path("/run/slurm-test")
    shell("mount", "-t", "tmpfs", "tmpfs", "/run")
    folder.mkdir()
    shell("hostname", "localhost")
    shell("ip", "link", "set", "lo", "up")
    shell("ip", "address", "add", "127.0.0.2/8", "dev", "lo")  # else glibc finds no IPv4 at all
    (folder / "munge.key").write_bytes(os.urandom(128))
    files = {"key-file": "munge.key", "socket": "munge.socket", "log-file": "munge.log"}
    files |= {"pid-file": "munge.pid", "seed-file": "munge.seed"}
    shell("munged", "--force", *(f"--{key}={folder / name}" for key, name in files.items()))
    (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder))
    os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
    for daemon in ("slurmctld", "slurmd"):
        subprocess.Popen([daemon, "-D"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    wait_until(lambda: "idle" in shell("sinfo", status=None), seconds=60)


def crlbench(*words, status=0):
    return shell(sys.executable, "-m", "crlbench", *words, status=status)


def states():
    return [run["state"] for run in json.loads(crlbench("status", "--format", "json"))]


def her_day():
    def logged(text):
        return sum(log.read_text().count(text) for log in Path("results/.slurm").glob("*_log.out"))

    def at_work(count):
        wait_until(lambda: len(list(Path().glob("*.started"))) == count)

    write_project()
    Path("slow").touch()
    submit = ["evaluate", *ARGUMENTS, "--executor", "slurm", "--time", "10", "--memory", "1G"]
    assert "invalid partition" in crlbench(*submit, "--partition", "moon", status=2).lower()
    assert "2 of them new" in crlbench(*submit, "--detach")
    assert "0 of them new" in crlbench(*submit, "--detach")
    at_work(2)
    assert states() == ["running"] * 2

    print("A job of higher priority takes the node, and she edits her agent meanwhile.")
    urgent = shell("sbatch", "--parsable", "-p", "high", "-n", "2", "--wrap", "sleep 600").strip()
    wait_until(lambda: shell("squeue", "-h", "-t", "PENDING", "-r", "-p", "low").count("\n") == 2)
    assert logged("stopped") == 2 and states() == ["waiting"] * 2
    Path("hers.py").write_text("raise SystemExit('half edited')")
    shell("scancel", urgent)
    at_work(4)
    assert logged("resumes at position 0") == 2 and Path("unpacked").exists()
    Path("hers.py").write_text(AGENT)

    print("One job is warned of its time limit, and the other is cancelled.")
    first, second = shell("squeue", "-h", "-r", "-o", "%i", "-S", "i").split()
    shell("scancel", "--signal", "USR2", first)
    shell("scancel", second)
    at_work(5)
    wait_until(lambda: states() == ["running", "failed"])
    assert logged("Requeueing") == 1 and "Its Slurm job ended first" in crlbench("status")

    Path("slow").unlink()
    assert "1 of them new" in crlbench(*submit)
    assert states() == ["done"] * 2 and logged("resumes at position 0") == 4


if __name__ == "__main__":
    start_slurm()
    her_day()
