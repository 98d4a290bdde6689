"""A run is reused or pooled only if what made it is the same, and is kept if it is."""

import importlib
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from toys import write_suite

import crlbench
from crlbench import RunError
from crlbench.core.hashing import hash_code
from crlbench.core.libraries import is_library
from crlbench.core.values import Values
from crlbench.jobs import stopping

AGENT = """
import numpy as np
{top}

class Hers:
    {attribute}

    def __init__(self, spec, file=""):
        self.lever, self.file = 0, file
        {birth}

    def act(self, observations):
        return np.full(len(observations), self.lever)

    def observe(self, step):
        {step}

    def policy(self, task):
        return lambda observations, rng: self.act(observations)
"""
ENV = """
import gymnasium as gym
import numpy as np
PAY = {pay}

class Toy(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(2), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {{}}

    def step(self, action):
        return 0, {reward}, True, False, {{}}
"""


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def source(top="", attribute="pass", birth="pass", step="pass"):
    return AGENT.format(top=top, attribute=attribute, birth=birth, step=step)


def lever(agent="hers.py:Hers", **options):
    """The one that its runs pulled."""
    results = crlbench.evaluate(agent, write_suite(steps=4), quiet=True, **options)
    return results.evaluations.filter(task="a")["score"].unique().item() / 4


def stored():
    return len(list(Path("results").rglob("*.parquet")))


def command(*words, **variables):
    """In a process of its own, which has imported nothing before."""
    done = subprocess.run(
        [sys.executable, "-m", "crlbench", *words],
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stderr


READ = "self.lever = int(open('lever.txt').read())"
LATE = "import sys, importlib; sys.path.append('far'); name = 'hel' + 'per'; "
WAYS = {
    "at import": (
        {"top": "LEVER = int(open('lever.txt').read())", "birth": "self.lever = LEVER"},
        "lever.txt",
        "{}",
    ),
    "at birth": ({"birth": READ}, "lever.txt", "{}"),
    "late": ({"step": READ}, "lever.txt", "{}"),
    "by a library": ({"step": "self.lever = int(np.loadtxt('lever.txt'))"}, "lever.txt", "{}"),
    "on the path": (
        {
            "top": "import sys; sys.path.append('far'); import helper",
            "birth": "self.lever = helper.X",
        },
        "far/helper.py",
        "X = {}",
    ),
    "imported late": (
        {"step": f"{LATE}self.lever = importlib.import_module(name).X"},
        "far/helper.py",
        "X = {}",
    ),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_changed_file_makes_a_new_run_and_the_old_one_is_found_again(way, capsys):
    parts, file, text = WAYS[way]
    write("hers.py", source(**parts))
    for value, runs in (1, 1), (1, 1), (2, 2), (2, 2), (1, 2):
        before = stored()
        write(file, text.format(value))
        assert (lever(), stored()) == (value, runs)
        assert (f"the file {file} changed" in capsys.readouterr().err) == (0 < before < runs)
    write(file, text.format(2))
    assert lever(seeds=[2]) == 2
    assert sorted(len(row.scores) for row in crlbench.leaderboard("levers.toml").rows) == [1, 2]


def test_a_file_that_appears_a_folders_contents_and_a_file_that_a_setting_names():
    birth = "self.lever = os.path.exists('x.txt') and len(open('x.txt').read())"
    write("hers.py", source("import os", birth=f"{birth}; self.lever += 0"))
    assert lever() == 0
    write("x.txt", "a")
    assert lever() == 1

    write("hers.py", source("import os", step="self.lever = len(os.listdir('levels'))"))
    for count in 1, 2:
        write(f"levels/{count}", "")
        assert lever() == count

    write(
        "hers.py",
        source("import polars", step="self.lever = polars.read_parquet(self.file).item()"),
    )
    for value in 1, 2:
        pl.DataFrame({"x": [value]}).write_parquet("weights.data")
        assert lever(settings={"file": "weights.data"}) == value


@pytest.mark.parametrize("when", ["birth", "step"])
def test_an_environment_variable_that_it_reads_counts_and_others_do_not(when, monkeypatch, capsys):
    read = "self.lever = int(os.getenv('LEVER', 0)); dict(os.environ), os.getenv('SLURM_JOB_ID')"
    write("hers.py", source("import os", **{when: read}))
    assert lever() == 0
    monkeypatch.setenv("LEVER", "2")
    assert lever() == 2 and "the variable LEVER changed" in capsys.readouterr().err
    for name in "SLURM_JOB_ID", "LANG":
        monkeypatch.setenv(name, "7")
    assert (lever(), stored()) == (2, 2)


def test_what_it_writes_makes_no_run_stale():
    log = (
        "old = os.path.exists('log.json') and json.load(open('log.json')) or []; "
        "json.dump([*old, 1], open('log.json', 'w')); print(1, file=open(self.file, 'a')); "
        "os.makedirs(f'logs/{len(os.listdir(\"logs\"))}')"
    )
    Path("logs").mkdir()
    write(
        "hers.py",
        source("import json, os, time; STARTED = time.time()", birth=f"{log}; STARTED", step=log),
    )
    for seeds in [1], [1, 2], [1, 2]:
        lever(seeds=seeds, settings={"file": "train.log"})
    assert stored() == 2 and len(crlbench.leaderboard("levers.toml").rows) == 1


def test_a_file_that_it_looks_for_late_or_that_lies_among_the_results():
    look = "self.lever = int(open(X).read()) if pathlib.Path(X).exists() else 0"
    write("hers.py", source("import pathlib; X = 'results/lever.txt'", step=look))
    assert lever() == 0
    for value in 1, 2:
        write("results/lever.txt", str(value))
        assert lever() == value


def test_what_compiled_code_writes_makes_no_run_stale():
    step = (
        "time.sleep(0.01); torch.save(self.seed, 'teacher.pt'); torch.load('teacher.pt'); "
        "torch.save(self.seed, self.file)"
    )
    write("hers.py", source("import time, torch", birth="self.seed = spec.seed", step=step))
    for _ in range(3):
        lever(seeds=[1, 2], settings={"file": "last.pt"})
    assert stored() == 2


def test_a_sweep_reaches_an_agent_that_is_given_by_its_file(monkeypatch):
    write("config.py", "LEVER = 0")
    write("hers.py", source("import config", birth="self.lever = config.LEVER"))
    monkeypatch.syspath_prepend(".")
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    config = importlib.import_module("config")
    assert [lever() for config.LEVER in (1, 2, 1)] == [1, 2, 1] and stored() == 2


def test_workers_keep_their_own_of_what_cannot_be_sent(monkeypatch):
    top = "import threading, time; WRITER = [threading.Lock(), time.time()]"
    write("logged.py", source(top, birth="self.lever = len(WRITER)"))
    monkeypatch.syspath_prepend(".")
    assert lever(importlib.import_module("logged").Hers, seeds=[1, 2], jobs=2) == 2


def test_comments_docstrings_and_formatting_keep_finished_runs():
    write("hers.py", source(birth="self.lever = max(1,0)"))
    lever()
    edited = source('"""Mine."""', '"""An agent."""', "self.lever = max(\n  1,  # why\n  0,\n)")
    write("hers.py", f"# A comment\n\n{edited}")
    assert (lever(), stored()) == (1, 1)
    assert len({hash_code(text) for text in (b"x = 1", b"x = 1.0", b"x = '1'", b"x = True")}) == 4


def notebook(**parts):
    """A cell's class, whose module has no file."""
    space = {"__name__": "__main__"}
    exec(compile(source(**parts), "<cell>", "exec"), space)
    return space["Hers"], space


def test_a_notebooks_class_keeps_its_id_until_it_changes():
    parts = {"top": "SEEN = []; LEVER = 1", "birth": "self.lever = LEVER", "step": "SEEN.append(1)"}
    cls, space = notebook(**parts)
    assert [lever(cls), lever(cls), lever(notebook(**parts)[0]), stored()] == [1, 1, 1, 1]
    described = parts | {"step": '"""Learn."""; SEEN.append(\n1)  # noted'}
    assert (lever(notebook(**described)[0]), stored()) == (1, 1)
    space["LEVER"] = 2
    assert lever(cls) == 2
    assert lever(notebook(**parts | {"birth": "self.lever = LEVER - 1"})[0]) == 0


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_sweep_over_a_class_attribute_or_a_global(jobs, monkeypatch, capsys):
    write("config.py", "SHIFT = {'by': 0}")
    birth = "self.lever = self.choice + BASE + config.SHIFT['by']"
    write("swept.py", source("import config; BASE = 0", "choice = 0", birth))
    monkeypatch.syspath_prepend(".")
    swept, found = importlib.import_module("swept"), []
    sweep = [(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 0, 1), (0, 0, 0)] if jobs == 1 else [(2, -2, 1)]
    for swept.Hers.choice, swept.BASE, swept.config.SHIFT["by"] in sweep:
        found.append(lever(swept.Hers, seeds=[1, 2], jobs=jobs))
    assert found == list(map(sum, sweep)) and stored() == 2 * len(set(sweep))
    assert ("the value Hers.choice changed" in capsys.readouterr().err) == (jobs == 1)


def test_a_class_and_its_file_are_one_entry(monkeypatch):
    write("same.py", source(attribute="choice = 1", birth="self.lever = self.choice"))
    assert lever("same.py:Hers") == 1
    monkeypatch.syspath_prepend(".")
    cls = importlib.import_module("same").Hers
    assert (lever(cls), stored()) == (1, 1)
    cls.choice = 2
    assert (lever(cls), lever("same.py:Hers"), stored()) == (2, 2, 2)


def test_values_are_hashed_by_content():
    import torch

    def kinds(x):
        layer = torch.nn.Linear(1, 1)
        layer.load_state_dict({"weight": torch.tensor([[x]]), "bias": torch.zeros(1)})
        return (
            np.array([x]),
            torch.tensor(x),
            {x, "a"},
            Path(str(x)),
            lambda: x,
            layer,
            np.random.default_rng(x),
        )

    same, again, other = ([Values([one]).hash for one in kinds(x)] for x in (1, 1, 2))
    assert same == again and not set(same) & set(other)


def test_a_helper_that_is_edited_between_runs_is_not_pooled():
    write("lever.txt", "1")
    write("hers.py", source(step=READ))

    def edit_after_the_first(path, *given):
        write("lever.txt", "2")

    with (
        pytest.MonkeyPatch.context() as patch,
        pytest.raises(RunError, match=r"lever\.txt changed"),
    ):
        patch.setattr("crlbench.jobs.ledger.forget", edit_after_the_first)
        lever(seeds=[1, 2])
    board = crlbench.leaderboard("levers.toml")
    assert len(board.rows[0].scores) == 1 and "Left out: 1 of your runs" in board.render()
    assert lever(seeds=[1, 2]) == 2


def test_a_helper_that_is_edited_before_its_late_import_is_recorded_as_it_ran():
    write("helper.py", "X = 1")
    edit = "os.path.exists('done') or os.system('echo X = 2 > helper.py'); open('done', 'w')"
    write("hers.py", source("import os", step=f"{edit}; import helper; self.lever = helper.X"))
    assert lever(seeds=[1, 2]) == 2
    write("helper.py", "X = 1")
    assert lever(seeds=[1, 2]) == 1


def test_a_checkpoint_is_not_resumed_once_a_file_that_it_read_has_changed(monkeypatch, capsys):
    write("lever.txt", "1")
    write("hers.py", source(step=f"self.lever = self.lever or {READ.split('= ')[1]}"))
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(stopping, "requested", lambda: any(Path("results").rglob("*.task")))
        lever()
    write("lever.txt", "2")
    assert lever() == 2 and "starts again, because the file" in capsys.readouterr().err


def toy_suite(env="lab:Toy-v0"):
    return write_suite("toy", 4, tasks={name: {"env": env} for name in "ab"})


def pay(suite):
    return crlbench.evaluate("random", suite, quiet=True).evaluations["score"].unique().item()


def write_lab(folder=".", pay=1, reward="PAY"):
    write(
        f"{folder}/lab/__init__.py",
        "import gymnasium\ngymnasium.register('Toy-v0', 'lab.envs:Toy')",
    )
    write(f"{folder}/lab/envs.py", ENV.format(pay=pay, reward=reward))


@pytest.mark.parametrize("folder", [".", "elsewhere"])
def test_an_environment_behind_a_string_entry_point(folder, monkeypatch, capsys):
    monkeypatch.syspath_prepend(Path(folder).resolve())
    for value in 1, 2:
        write_lab(folder, value)
        assert pay(toy_suite()) == value
    assert "lab/envs.py changed" in capsys.readouterr().err
    write(f"{folder}/lab/envs.py", "# A comment\n" + ENV.format(pay=2, reward="PAY"))
    board = crlbench.leaderboard("toy.toml")
    assert (pay("toy.toml"), stored(), len(board.rows)) == (2, 2, 1)
    assert "Left out: 1 of your runs, since the file" in " ".join(board.notes)
    sys.modules["lab.envs"].PAY = 3
    assert pay("toy.toml") == 3 == crlbench.leaderboard("toy.toml").rows[0].mean("score:a")


def test_a_level_file_makes_runs_and_constants_stale():
    write_lab(reward="float(open('level.txt').read())")
    write("level.txt", "1")
    crlbench.calibrate(toy_suite(), visits=2, quiet=True)
    assert pay("toy.toml") == 1 and crlbench.leaderboard("toy.toml").constants
    write("level.txt", "5")
    board = crlbench.leaderboard("toy.toml")
    assert not board.rows and not board.constants and pay("toy.toml") == 5


def test_a_file_that_an_environment_reads_once_and_caches():
    write_lab(reward="level()")
    with Path("lab/envs.py").open("a") as file:
        file.write(
            "\nimport functools\nlevel = functools.cache(lambda: float(open('level').read()))"
        )
    for value in 1, 5:
        write("level", str(value))
        results = crlbench.evaluate(["random", "pqn"], toy_suite(), quiet=True)
        assert set(results.evaluations["score"]) == {value}
    assert len(crlbench.leaderboard("toy.toml").rows) == 2 and stored() == 4


def test_two_suites_can_each_have_a_module_of_one_name():
    for value in 1, 2:
        write_lab(f"suite{value}", value)
        shutil.copy(toy_suite(), f"suite{value}")
    assert [pay(f"suite{value}/toy.toml") for value in (1, 2, 1)] == [1, 2, 1]


def test_an_upgraded_package_counts_and_libraries_on_the_path_are_not_her_code():
    """Both are installed as by pip install --target, in a folder on PYTHONPATH."""
    write("site/lab-1.dist-info/RECORD", "lab/__init__.py,,\nlab/envs.py,,\ntool.py,,\n")
    Path("site/numpy").symlink_to(Path(np.__file__).parent)
    write("hers.py", source("import tool"))
    path = os.pathsep.join([str(Path("site").resolve()), os.environ.get("PYTHONPATH", "")])
    words = "evaluate", "--agent", "hers.py:Hers", "--suite", str(toy_suite())
    for value, tool, runs in (1, 1, 1), (1, 22, 1), (20, 22, 2):
        write_lab("site", value)
        write("site/tool.py", f"VERSION = {tool}")
        said = command(*words, PYTHONPATH=path, PYTHONDONTWRITEBYTECODE="1")
        assert stored() == runs
    assert "the package lab changed" in said
    assert set(crlbench.load_results("results").evaluations["score"]) == {1, 20}
    assert is_library("site/tool.py") and not is_library(Path("hers.py").resolve())


def test_a_script_may_be_edited_around_its_class():
    script = source(birth="self.lever = LEVER") + textwrap.dedent("""
        import crlbench
        for LEVER in {}:
            crlbench.evaluate(Hers, "levers.toml", quiet=True)
    """)
    write_suite(steps=4)
    for levers in [0, 1], [0, 1, 2]:
        write("sweep.py", script.replace("in {}", f"in {levers}"))
        path = os.pathsep.join([str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")])
        subprocess.run(
            [sys.executable, "sweep.py"], check=True, env=os.environ | {"PYTHONPATH": path}
        )
        assert stored() == len(levers)


def test_results_and_constants_of_0_2_0_on_her_own_environment_still_score():
    """That release put the text of the environment's module into the suite's hash."""
    shutil.copytree(Path(__file__).parents[1] / "formats/own-suite", ".", dirs_exist_ok=True)
    Path("own_env.txt").rename("own_env.py")
    (row,) = crlbench.leaderboard("own.toml", results="run.parquet").rows
    assert row.status == "complete" and row.mean("average_performance") == -0.11627906976744186
    write("own_env.py", Path("own_env.py").read_text().replace("float(", "-float("))
    assert not crlbench.leaderboard("own.toml", results="run.parquet").rows
