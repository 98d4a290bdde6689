"""A finished run's row in the results."""

import contextlib
import functools
import json
import numbers
import sys
from importlib import metadata
from typing import Any

from .. import __version__
from ..core.inputs import Inputs
from ..results.store import FORMAT_VERSION
from ..training.loop import Life
from .state_size import state_bytes

PACKAGES = "numpy gymnasium numba torch minatar minigrid metaworld mujoco ale-py craftax jax"


def record(life: Life, seconds: float, cpu_seconds: float, inputs: Inputs) -> dict[str, Any]:
    run, entry = life.run, life.run.entry

    def count(name: str) -> int | None:
        value = getattr(life.agent, name, None)
        return int(value) if isinstance(value, numbers.Integral) else None

    return {
        "format_version": FORMAT_VERSION,
        "run_id": run.id,
        "entry_id": entry.id,
        "agent": entry.label,
        "agent_source": entry.code.given,
        "agent_class": entry.code.class_name,
        "agent_code": entry.agent_code,
        "needs": entry.needs,
        "settings": json.dumps(entry.identifying, sort_keys=True),
        "overrides": json.dumps(entry.overrides, sort_keys=True),
        "tuning": json.dumps(entry.tuning, sort_keys=True),
        "suite": entry.suite.name,
        "suite_version": entry.suite.version,
        "suite_hash": entry.suite_hash,
        "budget": entry.budget,
        "official": entry.official,
        "unit": life.budget.unit,
        "task_length": life.budget.length,
        "sequence": run.sequence,
        "seed": run.seed,
        "tasks": run.tasks,
        "steps": life.steps,
        "seconds": seconds,
        "cpu_seconds": cpu_seconds,
        "updates": count("updates"),
        "parameters": count("parameter_count"),
        "memory": _peak_memory(),
        "device": entry.public.device,
        "versions": _versions(),
        "inputs": inputs.text(),
        "state_bytes": state_bytes(life.agent),
        "num_envs": entry.public.num_envs,
        **life.recorder.tables,
    }


def _peak_memory() -> int | None:
    """The most bytes that this process has held, in this run or an earlier one."""
    if sys.platform == "win32":
        return None
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


@functools.cache
def _versions() -> str:
    versions = {"python": sys.version.split()[0], "crlbench": __version__}
    for package in PACKAGES.split():
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return json.dumps(versions)
