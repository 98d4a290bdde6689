import errno
import importlib
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from crlbench.agents.networks import jit

KERNEL = """
from crlbench.agents.networks.jit import compiled
from .inlined import scale

@compiled
def total(values):
    result = 0
    for i in range(len(values)):
        result += scale(values[i])
    return result
"""
INLINED = """
from numba import njit

@njit(inline="always")
def scale(x):
    return {} * x
"""


@pytest.fixture
def fresh(tmp_path, monkeypatch):
    """Gives the kernel as a new process would import it."""
    monkeypatch.setattr("numba.config.CACHE_DIR", "")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(tmp_path)
    Path("lab").mkdir()
    Path("lab/__init__.py").touch()
    Path("lab/kernel.py").write_text(KERNEL)
    Path("lab/inlined.py").write_text(INLINED.format(2))

    def load():
        for name in ("lab", "lab.kernel", "lab.inlined"):
            sys.modules.pop(name, None)
        return importlib.import_module("lab.kernel").total

    return load


def cached():
    return list(Path("lab/__pycache__").glob("*.nb?"))


def test_an_edit_to_an_inlined_file_is_compiled_and_an_unchanged_folder_is_not(fresh):
    assert fresh()((1, 2)) == 6
    again = fresh()
    assert again((1, 2)) == 6 and again.stats.cache_hits and not again.stats.cache_misses
    Path("lab/inlined.py").write_text(INLINED.format(3))
    assert fresh()((1, 2)) == 9
    assert len(cached()) == 1


def test_two_first_runs_with_different_widths_each_keep_their_own_code(fresh):
    """Both find the cache empty, and the second one's files then land on top of the first's."""
    assert fresh()((1, 2)) == 6
    Path("lab/__pycache__").rename("first")
    assert fresh()((1, 2, 3)) == 12
    shutil.copytree("first", "lab/__pycache__", dirs_exist_ok=True)
    later = fresh()
    assert (later((1, 2)), later((1, 2, 3))) == (6, 12) and not later.stats.cache_misses


@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_file_that_is_cut_short_is_compiled_again(fresh, kept):
    fresh()((1, 2))
    (path,) = cached()
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    assert fresh()((1, 2)) == 6


@pytest.mark.parametrize(
    ("module", "name", "code"),
    [(tempfile, "TemporaryFile", errno.EROFS), (jit, "replacing", errno.EDQUOT)],
    ids=["no writable folder", "a full disk"],
)
def test_it_runs_where_nothing_can_be_cached(fresh, monkeypatch, module, name, code):
    def refuse(*_, **__):
        raise OSError(code, "cannot write")

    monkeypatch.setenv("XDG_CACHE_HOME", str(Path.cwd()))
    monkeypatch.setattr(module, name, refuse)
    assert fresh()((1, 2)) == 6 and not cached()
