import compileall
import copy
import functools
import gc
import os
import shutil
import sys
from pathlib import Path

# Each worker has a core to itself, so a library's further threads would only spin. It reads this
# when it is first imported.
for library in ("OMP", "OPENBLAS", "MKL"):
    os.environ.setdefault(f"{library}_NUM_THREADS", "1")
gc.set_threshold(50_000)  # importing and compiling make millions of objects that all live on

import pytest
from hypothesis import settings

from crlbench.cli import main
from crlbench.core import remembered, user_code
from crlbench.jobs.execution import one_thread

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


def pytest_sessionstart(session):
    """Many tests start Python, which may have been told to write no bytecode of its own."""
    if not hasattr(session.config, "workerinput"):
        for name in ("crlbench", "agents", "suites"):
            compileall.compile_dir(Path(__file__).parents[1] / name, quiet=2)


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(autouse=True, scope="session")
def each_robot_is_compiled_once():
    """MuJoCo takes most of a Meta-World test's time to read a model, and none to copy it."""
    if mujoco := sys.modules.get("mujoco"):
        read = functools.lru_cache(4)(mujoco.MjModel.from_xml_path)
        mujoco.MjModel.from_xml_path = staticmethod(lambda path: copy.copy(read(path)))


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    """Whatever a test imports from its folder is forgotten, so that tests can share file names."""
    monkeypatch.chdir(tmp_path)
    remembered.led_to.clear()
    remembered.read_by.clear()
    monkeypatch.setattr(user_code, "_active", {})
    before, path = dict(sys.modules), list(sys.path)
    yield
    sys.path[:] = path
    if "toys" in before:  # loading an agent's file imports its local modules afresh
        sys.modules["toys"] = before["toys"]
    for name in sys.modules.keys() - before.keys():
        if str(getattr(sys.modules[name], "__file__", "")).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.fixture
def on_one_thread():
    with one_thread():
        yield


@pytest.fixture
def cli(capsys):
    """Run a command in this process. Gives its standard output, or its error if it must fail."""

    def run(*words, status=0):
        capsys.readouterr()
        code = main([str(word) for word in words])
        out, err = capsys.readouterr()
        assert code == status, out + err
        if status == 2:
            assert not out and 1 <= len(err.strip().splitlines()) <= 2, out + err
        return {0: out, 1: out + err, 2: err}[status]

    return run


@pytest.fixture
def program():
    """The path of a program that pip cannot install. CI has them all."""

    def find(name):
        if not (shutil.which(name) or os.environ.get("CRLBENCH_SKIP_NOTHING")):
            pytest.skip(f"{name} is not installed")
        return shutil.which(name) or name

    return find
