"""`watch`: film a kept agent on each task of its sequence."""

import contextlib
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from polars import col

from ..core.errors import UsageError, unknown
from ..core.files import require_writable
from ..core.pictures import draw_observation
from ..core.protocol import Array
from ..core.randomness import derive, isolated
from ..core.run import Run
from ..core.suite import Suite
from ..core.suite_files import load_suite
from ..jobs import keeping
from ..jobs.execution import one_thread
from ..reports.films import Clip, write_gif
from ..results.staleness import superseded
from ..results.tables import read_files, result_files
from ..training.boundary import named
from ..training.environments import Environments

MAX_STEPS = 2000
MAX_TASKS = 12
FRAMES_PER_SECOND = 10  # unless the environment names its own


def watch(
    agent: str,
    suite: str | Path | Suite | None = None,
    *,
    budget: str | None = None,
    sequence: int | None = None,
    seed: int | None = None,
    position: int | None = None,
    tasks: Sequence[str] = (),
    steps: int = 300,
    results: str | Path = "results",
    out: str | Path = "watch.gif",
) -> str:
    """Write a GIF, and give its caption. `agent` is an entry's name or id, or a run's id.

    Only the agent that is filmed is unpickled.
    """
    if (out := Path(out)).suffix.lower() != ".gif" or out.is_dir():
        raise UsageError(f"--out must be a file that ends in .gif, not {out}.")
    if steps not in range(1, MAX_STEPS + 1):
        raise UsageError(f"--steps must be 1 to {MAX_STEPS:,}, not {steps}.")
    wanted = {"budget": budget, "sequence": sequence, "seed": seed}
    if suite is not None:
        suite = load_suite(suite)
        wanted |= {"suite": suite.name, "suite_version": suite.version}
    row, files = _find(Path(results), agent, {k: x for k, x in wanted.items() if x is not None})
    shown = _tasks(list(dict.fromkeys(row["tasks"])), tasks)
    position, path = keeping.choose_file(files, position)
    require_writable(out.parent)
    with contextlib.redirect_stdout(sys.stderr):
        entry, trained = keeping.load(path)
        if entry.suite.goal == "prediction":
            raise UsageError(f"{entry.suite.name} is a prediction suite, where no agent acts.")
        run = Run(entry, row["sequence"], row["seed"])
        with one_thread():
            clips, speeds = zip(*(_film(run, trained, task, steps) for task in shown), strict=True)
    write_gif(clips, out, speeds[0])
    count = len(run.distinct_tasks)
    some = f"{len(shown)} of its {count} tasks" if len(shown) < count else "each task"
    return f"{run}, after position {position} ({run.tasks[position]}): {steps:,} steps on {some}."


def _find(
    folder: Path, agent: str, wanted: dict[str, Any]
) -> tuple[dict[str, Any], dict[int, Path]]:
    """The first run that fits, and its kept files by position."""
    kept = keeping.kept_files(folder)
    homes = {path.parents[1] for files in kept.values() for path in files.values()}
    # Entries of the same name may be of newer code, even if their agents were not kept.
    homes |= {x for home in homes for x in home.parent.glob(home.name.rpartition("-")[0] + "-*")}
    every = read_files(path for home in sorted(homes) for path in result_files(home)).runs
    if not len(runs := every.filter(col("run_id").is_in(list(kept)))):
        raise UsageError(f"{folder} holds no kept agent. Give --keep to evaluate.")
    by_id = col("entry_id").str.starts_with(agent) | col("run_id").str.starts_with(agent)
    found = runs.filter((col("agent") == agent) | (col("agent_source") == agent))
    if not len(found := found if len(found) or len(agent) < 4 else runs.filter(by_id)):
        raise unknown("kept agent", agent, set(runs["agent"]))
    for key, value in wanted.items():
        if value not in (others := found[key].unique().sort().to_list()):
            raise UsageError(
                f"{agent} is not kept with {key} {value}, only {', '.join(map(str, others))}."
            )
        found = found.filter(col(key) == value)
    old = superseded(every.filter(col("agent").is_in(found["agent"].implode())))
    if len(present := found.filter(~col("entry_id").is_in(list(old)))) < len(found):
        which = "your present code" if len(present) else "an earlier version of your code"
        print(f"{agent!r} is taken to mean what {which} made.", file=sys.stderr)
        found = present if len(present) else found
    entries = found.select("entry_id", "suite", "budget", "overrides").unique().sort("entry_id")
    if len(entries) > 1:
        each = (" ".join(one).removesuffix(" {}") for one in entries.iter_rows())
        raise UsageError(
            f"{agent} could mean several entries. Give --suite, --budget or one of these ids.\n"
            + "; ".join(each)
        )
    row = found.sort("seed", "sequence").row(0, named=True)
    return row, kept[row["run_id"]]


def _tasks(known: list[str], chosen: Sequence[str]) -> list[str]:
    for task in chosen:
        if task not in known:
            raise unknown("task of this run:", task, known)
    if len(chosen) > MAX_TASKS:
        raise UsageError(f"A GIF shows at most {MAX_TASKS} tasks, not {len(chosen)}.")
    return list(chosen) or known[-MAX_TASKS:]


def _film(run: Run, agent: Any, task: str, steps: int) -> tuple[Clip, float]:
    """One episode after another. The first starts as the first of each evaluation does."""
    suite, seed, clip = run.entry.suite, run.stream("evaluation", task), Clip(task)
    with (
        isolated(seed),
        contextlib.closing(
            Environments(suite, [task], [derive(seed, 0)], [run.run_seed(task)])
        ) as envs,
    ):
        policy, rng = agent.policy(run.task_id(task)), np.random.default_rng(derive(seed, "policy"))
        episodes, starting, total = 1, np.ones(1, bool), 0.0
        for _ in range(steps):
            clip.add(_picture(envs, task), f"episode {episodes}, score {total:.4g}")
            if hasattr(policy, "reset") and starting.any():
                policy.reset(starting)
            step, ended = envs.step(policy(envs.observations.copy(), rng))
            starting = step.terminated | step.truncated
            if suite.score == "reward-per-step":  # where each step counts as an episode
                total += ended[0].score
            else:
                episodes, total = episodes + len(ended), envs.episode(0).score
        return clip, envs.batch.envs[0].metadata.get("render_fps") or FRAMES_PER_SECOND


def _picture(envs: Environments, task: str) -> Array:
    """The environment's own picture, or else the agent's observation."""
    env, name = envs.batch.envs[0], named(envs.suite, task)
    if "rgb_array" in env.metadata.get("render_modes", ()):
        env.unwrapped.render_mode = "rgb_array"
        try:
            pixels = np.asarray(envs.generators.call(env.render))
        except Exception as error:
            raise UsageError(f"{name} cannot render: {type(error).__name__}: {error}") from error
        return pixels[0] if envs.suite.vectorised else pixels
    if (drawn := draw_observation(envs.observations[0])) is None:
        raise UsageError(
            f'{name} cannot be filmed: it has no render mode "rgb_array", and its observations '
            "are not pictures."
        )
    return drawn
