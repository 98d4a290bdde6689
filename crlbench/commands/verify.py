"""`verify`: check published entries from their raw tables.

Only `repeat_run` runs an entry's code. Nothing here unpickles a published file.
"""

import dataclasses
import json
import shlex
import tempfile
from collections import Counter
from pathlib import Path

import polars as pl

from ..core.errors import UsageError
from ..core.files import refuse_oversized, slug, write_text
from ..core.run import entry_id, run_id
from ..core.suite import Suite
from ..core.suite_files import list_suites, load_suite
from ..results import store
from ..results.cards import command_of, read_card, write_card
from ..results.store import MEASURED
from ..results.tables import read_rows, unnest
from ..scoring.integrity import require_whole
from .leaderboard import leaderboard, published_folder

TABLE = "README.md"
MAX_ENTRY_BYTES = 20_000_000
SHARED = ["entry_id", "agent", "agent_source", "agent_class", "agent_code", "needs", "settings"]


def leaderboards_in(checkout: Path) -> Path:
    if not (checkout / "leaderboards").is_dir():
        raise UsageError(
            f"{checkout.resolve()} has no leaderboards folder. Name a clone of crlbench."
        )
    return checkout / "leaderboards"


def expected_table(root: Path, suite: Suite, budget: str) -> str:
    board = leaderboard(suite, budget=budget, results=[], published=root, further=True)
    return board.render("markdown")


def verify(checkout: str | Path | None = None, *, write: bool = False) -> tuple[int, list[str]]:
    """The number of entries, and what is wrong with them or with their Markdown tables."""
    if checkout is None and not Path("leaderboards").is_dir():
        root = published_folder()
    else:
        root = leaderboards_in(Path(checkout or "."))
    boards = {
        suite.board_folder(root, budget): (suite, budget)
        for suite in list_suites(every_version=True)
        for budget in suite.budgets
    }
    entries = sorted(root.rglob("*.parquet"))
    problems = [
        f"{path} is not in leaderboards/SUITE/BUDGET/ for any installed suite."
        for path in entries
        if path.parent not in boards
    ]
    problems += [
        f"{card} has no {card.with_suffix('.parquet').name} beside it."
        for card in sorted(root.glob("*/*/**/*.toml"))  # those above declare the boards
        if card.with_suffix(".parquet") not in entries
    ]
    for folder, (suite, budget) in boards.items():
        if folder.is_dir():
            held = [path for path in entries if path.parent == folder]
            problems += _board_problems(held, suite, budget, write) or _table_problems(
                root, suite, budget, write
            )
    return len(entries), problems


def _board_problems(entries: list[Path], suite: Suite, budget: str, write: bool) -> list[str]:
    problems: list[str] = []
    first: dict[str, Path] = {}
    for path in entries:
        try:
            if (twin := first.setdefault(_check_entry(path, suite, budget, write), path)) != path:
                problems.append(f"{path} holds the same entry as {twin}.")
        except UsageError as error:
            problems.append(str(error).splitlines()[0])
    return problems


def _table_problems(root: Path, suite: Suite, budget: str, write: bool) -> list[str]:
    path = suite.board_folder(root, budget) / TABLE
    expected = expected_table(root, suite, budget)
    if path.is_file() and path.read_text("utf-8-sig", errors="replace") == expected:
        return []
    if write:
        write_text(path, expected)
        return []
    return [f"{path} is not what the parquet files give. Run crlbench verify --write."]


def _check_entry(path: Path, suite: Suite, budget: str, write: bool) -> str:
    """Give the id of a sound entry."""

    def require(holds: object, problem: str) -> None:
        if not holds:
            raise UsageError(f"{path} {problem}.")

    refuse_oversized(path, MAX_ENTRY_BYTES)
    rows, card = pl.DataFrame(read_rows([path])), read_card(path)
    declared = {
        "suite": suite.name,
        "suite_version": suite.version,
        "budget": budget,
        "task_length": suite.budget(budget).length,
        "suite_hash": suite.fingerprint(budget),
        "official": True,
    }
    for column, value in declared.items():
        wrong = [found for found in rows[column] if found != value]
        require(not wrong, f"has {column.replace('_', ' ')} {wrong and wrong[0]!r}, not {value!r}")
    for column in (*SHARED, "overrides"):
        require(rows[column].n_unique() == 1, f"mixes runs that differ in {column}")

    counts, grid = Counter(rows.select("sequence", "seed").iter_rows()), suite.grid(budget)
    for problem, pairs in (
        ("has a duplicated run", [pair for pair, count in counts.items() if count > 1]),
        ("is missing a run", [pair for pair in grid if pair not in counts and not card.incomplete]),
        ("has a run outside the official grid", sorted(counts.keys() - grid)),
    ):
        require(not pairs, problem + "".join(f": sequence {a}, seed {b}" for a, b in pairs[:1]))

    require(
        not card.incomplete or 0 < len(counts) < len(grid), "is not incomplete, as its card says"
    )

    facts = rows.select(SHARED).row(0, named=True)
    code, settings = (facts["agent_class"], facts["agent_code"]), json.loads(facts["settings"])
    suite_hash = suite.fingerprint(budget)
    identity = entry_id(facts["agent"], code, facts["needs"], settings, suite_hash, budget)
    runs = [run_id(identity, *pair) for pair in counts]
    require(
        identity == facts["entry_id"] and runs == rows["run_id"].to_list(),
        "has ids that do not follow from its agent, settings and suite",
    )
    require(card.entry_id == identity, "has the card of another entry")
    require(card.needs == facts["needs"], f"was told {facts['needs']}, not {card.needs}")
    overrides = json.loads(rows["overrides"][0])
    require(
        all(settings.get(key, x) == x for key, x in overrides.items()),
        "has overrides that are not its settings",
    )
    run = rows.drop(*store.TABLES).row(0, named=True)
    command, *others = (
        shlex.join(command_of(run, name, counts if card.incomplete else ()))
        for name in (suite.full_name, suite.name, f"{suite.name}@{suite.version}")
    )
    if write and card.command != command and card.command in others:
        # The entry has moved, since another version of its suite became the default.
        write_card(path, card := card.model_copy(update={"command": command}))
    hint = " (crlbench verify --write mends the card)" * (card.command in others)
    require(
        card.command == command, f"was made by another command than its card's: {command}{hint}"
    )
    require(slug(card.name) == path.stem, f"should be named {slug(card.name)}.parquet")
    require_whole(unnest(rows), suite, budget)
    return identity


def repeat_run(path: str | Path) -> tuple[bool, str]:
    """Run the entry's agent once more; say whether the raw tables come out the same."""
    from ..core.run import Run
    from ..jobs.dispatch import complete
    from ..jobs.placement import Placement
    from ..jobs.planning import make_entry
    from ..jobs.reuse import changed as changed_inputs

    stored = unnest(pl.DataFrame(read_rows([Path(path)])))
    facts = stored.runs.row(0, named=True)
    suite = load_suite(f"{facts['suite']}@{facts['suite_version']}")
    overrides = json.loads(facts["overrides"])
    entry = make_entry(facts["agent_source"], suite, facts["budget"], overrides, facts["agent"])
    if entry.roots and not changed_inputs(entry, [facts["inputs"]]):
        entry = dataclasses.replace(entry, agent_code=facts["agent_code"])
    if entry.id != facts["entry_id"]:
        return False, f"The code or settings of {entry.code.given} are not those that made {path}."
    run = Run(entry, facts["sequence"], facts["seed"])
    with tempfile.TemporaryDirectory() as folder:
        fresh = complete([run], Path(folder), Placement())
    old = stored.where(pl.col("run_id") == run.id)
    changed = [name for name in MEASURED if not getattr(old, name).equals(getattr(fresh, name))]
    if not changed:
        return True, f"{run}: repeated exactly."
    before, after = (results.curves["score"].mean() for results in (old, fresh))
    return False, (
        f"{run}: the {', '.join(changed)} differ. The mean training score was {before!s:.6}, and "
        f"is {after!s:.6}. Another processor or package version can cause that; "
        f"the entry had {facts['device']} and {facts['versions']}."
    )
