import os
import shutil
import sys

import pytest
from hypothesis import settings

from crlbench.cli import main
from crlbench.core import remembered, user_code
from crlbench.jobs.execution import one_thread

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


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
