"""One function for each command. Each imports only what it needs."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..core.errors import RunError, UsageError

if TYPE_CHECKING:
    from ..core.suite import Suite
    from ..results.tables import Results

Assignments = list[tuple[str, str]]
MAX_MATRICES = 30


def _say(text: str) -> None:
    print(text, file=sys.stderr)


def _unparsed(assignments: Assignments) -> dict[str, Any]:
    from ..core.settings import Unparsed

    return {key: Unparsed(value) for key, value in assignments}


def evaluate(suite: str, settings: Assignments, **options: Any) -> None:
    from ..commands.evaluate import evaluate
    from ..core.suite_files import load_suite

    loaded = load_suite(suite)
    try:
        results = evaluate(suite=loaded, settings=_unparsed(settings), **options)
    except RunError as error:
        if error.results is not None and len(error.results.runs):
            _show_runs(error.results, loaded, options["budget"], options["out"])
        raise
    if not options["detach"]:
        _show_runs(results, loaded, options["budget"], options["out"])


def run(**options: Any) -> None:
    from ..commands.run import run

    print(run(**options))


def status(out: Path, format: str) -> None:
    from ..commands.status import status

    print(status(out).render(format), end="")


def _show_runs(results: "Results", suite: "Suite", budget: str, out: Path) -> None:
    from polars import col

    from ..commands.leaderboard import leaderboard
    from ..reports.terminal import runs_text
    from ..results.tables import load_results

    if len(results.runs) <= MAX_MATRICES:
        print(runs_text(results, suite, budget))
    pairs = set(results.runs.select("sequence", "seed").iter_rows())
    alike = load_results(Path(results.runs["file"][0]).parents[1]).where(
        col("suite_hash") == results.runs["suite_hash"][0]
    )
    official = results.runs["official"][0]
    board = leaderboard(suite, budget=budget, results=alike, published=official, pairs=pairs)
    print(board.render(), end="")
    _say(f"The runs are in {out}.")


def leaderboard(format: str, needs: list[str], rename: Assignments, **options: Any) -> None:
    from ..commands.leaderboard import leaderboard

    told = [one.strip() for given in needs for one in given.split(",")]
    layout = {key: options.pop(key) for key in ("columns", "label", "caption")}
    board = leaderboard(needs=told, names=dict(rename), **options)
    print(board.render(format, **layout), end="")


def site(**options: Any) -> None:
    from ..commands.site import site

    print(f"Open {site(**options)}")


def listing(agent: str | None, suite: str | None, budget: str) -> None:
    from ..commands.list import agent_text, catalogue_text, suite_text

    if agent is not None:
        print(agent_text(agent, suite, budget))
    else:
        print(catalogue_text() if suite is None else suite_text(suite))


def new_agent(name: str, whole: bool) -> None:
    import shlex

    from ..commands.new_agent import new_agent

    path, class_name = new_agent(name, whole)
    agent = shlex.quote(f"{path}:{class_name}")
    print(f"Wrote {path}. Next:")
    print(f"  crlbench check --agent {agent}")
    print(f"  crlbench evaluate --agent {agent} --suite minatar")


def check(settings: Assignments, **options: Any) -> int:
    from ..commands.check import check

    report = check(settings=_unparsed(settings), **options)
    print(report)
    return 1 if report.findings else 0


def watch(**options: Any) -> None:
    from ..commands.watch import watch
    from ..reports import printable

    print(printable(f"{options['out']}: {watch(**options)}"))


def compare(a: str, b: str | None, format: str, plot: Path | None, **options: Any) -> None:
    from ..commands.compare import AgainstAll, compare
    from ..commands.leaderboard import leaderboard

    if plot and b is not None:
        raise UsageError("--plot sets A against every other entry, so leave out B.")
    found = compare(leaderboard(**options), a, b)
    caption = found.plot(plot) if plot and isinstance(found, AgainstAll) else None
    print(found.render(format), end="")
    if caption:
        _say(f"{plot}: {caption}")


def plot(
    kind: str,
    agent: list[str],
    out: Path | None,
    suite: str,
    budget: str,
    results: list[Path] | None,
    **options: Any,
) -> None:
    from ..commands.leaderboard import leaderboard
    from ..reports.plots import plot

    out, board = out or Path(f"{kind}.png"), leaderboard(suite, budget=budget, results=results)
    print(f"{out}: {plot(board, kind, out, agents=agent, **options)}")


def prune(**options: Any) -> None:
    from ..commands.prune import prune

    print(prune(**options))


def tune(settings: Assignments, grid: Assignments, search: Assignments, **options: Any) -> None:
    from ..commands.tune import read_range, read_values, tune

    outcome = tune(
        settings=_unparsed(settings),
        grid={key: read_values(text) for key, text in _unparsed(grid).items()},
        search={key: read_range(key, text) for key, text in _unparsed(search).items()},
        **options,
    )
    print(outcome)


def calibrate(suite: str, **options: Any) -> None:
    from ..commands.calibrate import calibrate
    from ..core.suite_files import load_suite
    from ..reports.listing import constants_text
    from ..scoring.constants import constants_path

    loaded = load_suite(suite)
    print(constants_text(calibrate(loaded, **options)))
    _say(f"The constants are in {constants_path(loaded)}.")


def distances(format: str, **options: Any) -> None:
    from ..task_distances import task_distances

    print(task_distances(**options).render(format), end="")


def submit(**options: Any) -> None:
    from ..commands.submit import submit

    print("Commit these files, and open a pull request:", *submit(**options), sep="\n  ")


def verify(checkout: Path | None, write: bool, rerun: Path | None) -> int:
    from ..commands.verify import repeat_run, verify
    from ..reports import printable

    if rerun is not None:
        same, message = repeat_run(rerun)
        print(printable(message))
        return 0 if same else 1
    entries, problems = verify(checkout, write=write)
    for problem in problems:
        print(printable(problem.replace("\n", " ")))
    print(f"Entries: {entries}. Problems: {len(problems)}.")
    return 1 if problems else 0


COMMANDS: dict[str, Any] = {
    "evaluate": evaluate,
    "run": run,
    "status": status,
    "prune": prune,
    "leaderboard": leaderboard,
    "site": site,
    "list": listing,
    "new-agent": new_agent,
    "check": check,
    "watch": watch,
    "compare": compare,
    "plot": plot,
    "tune": tune,
    "calibrate": calibrate,
    "distances": distances,
    "submit": submit,
    "verify": verify,
}
