"""`./run`, with shell scripts for Python and pip."""

import shutil
import subprocess
from pathlib import Path

import pytest

PYTHON = """#!/bin/sh
case "$1 $2" in
  -c*) echo "Python {version}"; exit {too_old} ;;
  "-m venv") rm -rf "$4"; mkdir -p "$4/bin"; cp "$0" "$4/bin/python"; touch "$4/bin/pip" ;;
  "-m pip")
    case "$*" in *"$NO_WHEEL"*) exit 1 ;; esac
    shift 4; echo "{version}: $*" | sed "s|$PWD|.|" >> installs ;;
esac
"""
TESTED = "--no-deps --only-binary :all: torch==2.13.0"


def add_python(name, version, too_old=0):
    (path := Path("bin", name)).write_text(PYTHON.format(version=version, too_old=too_old))
    path.chmod(0o755)


@pytest.fixture
def run(tmp_path):
    """Gives what pip was asked to install, or the message if the script must fail."""
    shutil.copy(Path(__file__).parents[1] / "run", "run")
    Path("pyproject.toml").write_text("first")
    Path("bin").mkdir()
    for name in ("cmp", "cp", "dirname", "mkdir", "rm", "sed", "touch", "tr"):
        Path("bin", name).symlink_to(shutil.which(name))
    for name in ("crlbench", "pytest"):
        Path("bin", name).symlink_to(shutil.which("true"))

    def run(command, status=0, **variables):
        Path("installs").write_text("")
        variables = {"PATH": str(tmp_path / "bin"), "NO_WHEEL": "nothing"} | variables
        words = ["./run", *command.split()]
        done = subprocess.run(words, env=variables, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done.stderr if status else Path("installs").read_text().splitlines()

    return run


def test_an_old_python_is_refused_and_a_newer_one_is_found(run):
    add_python("python3", "3.9", too_old=1)
    assert "needs Python 3.11 or later" in run("crlbench list", status=2)
    assert not Path(".venv").exists()
    add_python("python3.12", "3.12")
    assert run("crlbench list") == [f"3.12: {TESTED}", "3.12: --editable ."]


def test_a_second_try_with_another_python_uses_it_from_then_on(run):
    add_python("python3", "3.15")
    add_python("other", "3.13")
    run("crlbench list", status=1, NO_WHEEL="install")
    assert run("crlbench list", PYTHON="other")[-1] == "3.13: --editable ."
    assert run("crlbench list", PYTHON="other") == run("crlbench list") == []
    assert "missing" in run("crlbench list", status=2, PYTHON="mistyped")
    assert run("pytest") == ["3.13: --editable .[dev]"]


def test_another_pytorch_serves_unless_that_release_is_demanded(run):
    add_python("python3", "3.15")
    assert run("crlbench list", NO_WHEEL="torch==") == ["3.15: --editable ."]
    run("pytest", status=1, NO_WHEEL="torch==", TORCH="2.13.0")
    assert run("pytest", TORCH="2.13.0") == ["3.15: torch==2.13.0 --editable .[dev]"]
    assert run("crlbench list", TORCH="2.13.0") == []


def test_each_command_installs_only_what_it_lacks(run):
    add_python("python3", "3.11")
    assert run("crlbench evaluate --suite minatar")[-1] == "3.11: --editable ."
    on_slurm = "crlbench evaluate --suite atari-freeway --executor=slurm"
    assert run(on_slurm) == ["3.11: --editable .[atari,slurm]"] and run(on_slurm) == []
    assert run("crlbench evaluate --suite=cw10") == ["3.11: --editable .[metaworld]"]
    assert run("crlbench run paper.toml", EXTRAS="atari,dask") == ["3.11: --editable .[dask]"]
    assert run("pytest") == ["3.11: --editable .[dev]"]
    assert run("crlbench evaluate --suite craftax") == []
    Path("pyproject.toml").write_text("second")
    assert run("crlbench evaluate --suite craftax")[-1] == "3.11: --editable .[craftax]"
