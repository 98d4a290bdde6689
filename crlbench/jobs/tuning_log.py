"""How much tuning an agent has had, counted from what `tune` leaves in a results folder."""

from pathlib import Path

from ..core.files import slug, write_text
from ..core.run import Entry, Run
from ..results import store

FOLDER = ".tuning"


def note_failure(run: Run, out: Path) -> None:
    """A setting that diverged was tried too."""
    write_text(run.path(out / FOLDER).with_suffix(".failed"), run.entry.label)


def spent(entry: Entry, out: Path) -> dict[str, int]:
    """On this agent and suite, under any version of its code. A failed run counts no steps."""
    name, suite = entry.code.name, out / FOLDER / slug(entry.suite.name)
    steps: dict[Path, int] = {}
    for path in suite.glob(f"*/{slug(name)}-*/*.failed"):
        if path.read_text("utf-8") == name:
            steps[path.with_suffix(".parquet")] = 0
    for path in suite.glob(f"*/{slug(name)}-*/*.parquet"):
        (run,) = store.read(path).select(["agent", "steps"]).to_pylist()
        if run["agent"] == name:
            steps[path] = run["steps"]
    trials = len({path.parent for path in steps})
    return {"trials": trials, "runs": len(steps), "steps": sum(steps.values())}
