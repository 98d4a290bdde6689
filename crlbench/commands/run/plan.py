"""From a paper file to its entries. Every mistake that can show before training is refused here."""

import contextlib
import dataclasses
import functools
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...core.catalogue import seen_from
from ...core.errors import UsageError, unknown
from ...core.run import Entry
from ...core.suite import Suite
from ...core.suite_files import load_suite
from ...jobs.placement import Placement
from ...jobs.planning import MAX_RUNS, make_entry, make_grid
from ...results import store
from ...results.cards import Card, read_card
from ..tune import TuningLives
from .declaration import AgentTable, Paper, Settings, SuiteTable

Pair = tuple[int, int]


@contextlib.contextmanager
def located(file: Path, place: str) -> Iterator[None]:
    """Start a mistake's message with where it is."""
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{file}: {place}: {error}") from None


def counted(pairs: Iterable[Pair]) -> str:
    """As in "sequences 0 to 9 with seed 1"."""
    sequences, seeds = (sorted(set(side)) for side in zip(*pairs, strict=True))
    return f"{_listed('sequence', sequences)} with {_listed('seed', seeds)}"


def _listed(noun: str, numbers: list[int]) -> str:
    if len(numbers) > 2 and numbers[-1] - numbers[0] == len(numbers) - 1:
        return f"{noun}s {numbers[0]} to {numbers[-1]}"
    return f"{noun}{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))}"


@dataclass
class Published:
    path: Path
    card: Card

    @functools.cached_property
    def runs(self) -> list[dict[str, Any]]:
        return store.read(self.path).drop_columns(list(store.TABLES)).to_pylist()

    @property
    def pairs(self) -> set[Pair]:
        return {(run["sequence"], run["seed"]) for run in self.runs}


@dataclass(eq=False)
class Arena:
    """One of the file's suites, with the runs that every entry makes on it."""

    key: str
    declared: SuiteTable
    suite: Suite
    pairs: list[Pair]
    tuning: TuningLives
    published: dict[str, Published]  # by entry id

    @property
    def budget(self) -> str:
        return self.declared.budget


@dataclass(eq=False)
class Contender:
    """One row of a table. Until it is tuned, it could become any of its `candidates`."""

    key: str
    name: str
    declared: AgentTable
    arena: Arena
    title: str  # in messages: its name, and its suite if there are several
    candidates: list[Entry] = field(default_factory=list)
    entry: Entry | None = None  # the candidate whose runs are made
    published: Published | None = None  # holds runs of it, which need not be made

    def __str__(self) -> str:
        return self.title

    @property
    def entry_id(self) -> str | None:
        if self.published:
            return self.published.card.entry_id
        return self.entry.id if self.entry else None

    @property
    def own_pairs(self) -> list[Pair]:
        held = self.published.pairs if self.published else ()
        return [pair for pair in self.arena.pairs if pair not in held]


def arenas_of(paper: Paper, file: Path, out: Path, boards: Path) -> dict[str, Arena]:
    """`boards` is the folder of published entries."""
    arenas = {}
    for key, declared in paper.suites.items():
        with located(file, f"suites.{key}"):
            suite, budget = _suite(declared.suite or key, file.parent), declared.budget
            sequences, seeds = zip(*suite.grid(budget), strict=True)
            pairs = make_grid(
                suite,
                budget,
                sequences if declared.sequences is None else declared.sequences,
                seeds if declared.seeds is None else declared.seeds,
            )
        with located(file, f"suites.{key}.tuning"):
            rules = declared.tuning
            lives = make_grid(suite, budget, rules.sequences, rules.seeds)
            tuned = any(one.tune and key in (one.suites or [key]) for one in paper.agents.values())
            if tuned and (both := sorted(set(rules.seeds) & {seed for _, seed in pairs})):
                raise UsageError(f"Seed {both[0]} is also reported. Tune on other seeds.")
            tuning = TuningLives(suite, budget, lives, rules.first, out)
        files = sorted(suite.board_folder(boards, budget).glob("*.parquet"))
        published = (Published(path, read_card(path)) for path in files)
        by_id = {one.card.entry_id: one for one in published}
        arenas[key] = Arena(key, declared, suite, pairs, tuning, by_id)
    return arenas


def _suite(given: str, folder: Path) -> Suite:
    """A suite's file, or its data, is named from the paper file's folder."""
    if given.lower().endswith(".toml"):
        return load_suite(folder / Path(given).expanduser())
    name, _, data = given.partition(":")
    return load_suite(f"{name}:{folder / Path(data).expanduser()}" if data else given)


def contenders_of(
    paper: Paper, file: Path, arenas: dict[str, Arena], device: str, where: Placement
) -> list[Contender]:
    """In the file's order, one suite after another."""
    for key, declared in paper.agents.items():
        with located(file, f"agents.{key}"):
            _refuse_unknown_names(declared, arenas)
    wanted = [
        (
            Contender(key, name, declared, arena, name + f" on {arena.key}" * (len(arenas) > 1)),
            settings,
        )
        for arena in arenas.values()
        for key, declared in paper.agents.items()
        if arena.key in (declared.suites or arenas)
        for name, settings in declared.variants(key)
    ]
    count = sum(
        len(one.arena.pairs) + len(one.declared.tune) * len(one.arena.tuning.pairs)
        for one, _ in wanted
    )
    if count > MAX_RUNS:
        raise UsageError(f"{file} asks for {count:,} runs; the limit is {MAX_RUNS:,}.")
    names: set[tuple[str, str]] = set()
    for one, settings in wanted:
        with located(file, f"agents.{one.key}" + f", on {one.arena.key}" * (len(arenas) > 1)):
            if (one.arena.key, one.name) in names:
                raise UsageError(f"Two entries are named {one.name!r}.")
            names.add((one.arena.key, one.name))
            if one.declared.published:
                _take_published(one, device, where)
            else:
                _plan_candidates(one, settings, file.parent, device, where)
    return [one for one, _ in wanted]


def _refuse_unknown_names(declared: AgentTable, arenas: dict[str, Arena]) -> None:
    for key in declared.suites or ():
        if key not in arenas:
            raise unknown("suite of this file:", key, arenas)
    for key in re.findall(r"\{([\w.]+)\}", declared.name or "") if declared.grid else ():
        if key not in declared.grid:
            raise unknown("setting of its grid in its name:", key, declared.grid)


def _plan_candidates(
    one: Contender, settings: Settings, folder: Path, device: str, where: Placement
) -> None:
    declared, arena = one.declared, one.arena
    agent, trials = seen_from(folder, declared.agent or one.key), arena.declared.tuning.trials
    if declared.tune and trials not in (None, len(declared.tune)):
        raise UsageError(
            f"It tries {len(declared.tune)} settings, but suites.{arena.key}.tuning gives every "
            f"tuned agent {trials} trials."
        )
    for choice in declared.tune or [{}]:
        entry = make_entry(
            agent, arena.suite, arena.budget, settings | choice, declared.stored_as, device, where
        )
        if entry.id in (other.id for other in one.candidates):
            raise UsageError(
                f"Two of its trials have the same settings: {choice or 'its presets'}."
            )
        one.candidates.append(dataclasses.replace(entry, title=one.title))


def _take_published(one: Contender, device: str, where: Placement) -> None:
    """Its agent is loaded only if it has to make more runs."""
    arena, name = one.arena, str(one.declared.published)
    by_name = {
        entry.card.name: entry
        for entry in arena.published.values()
        if arena.suite.is_behind(entry.runs[0]["suite_hash"], arena.budget)
    }
    if name not in by_name:
        raise unknown(f"published entry of {arena.suite.name} at {arena.budget}:", name, by_name)
    one.published = by_name[name]
    if not one.own_pairs:
        return
    facts = one.published.runs[0]
    lacking = "{} is published without sequence {}, seed {}".format(name, *one.own_pairs[0])
    if ":" in facts["agent_source"]:  # a card is no reason to import the file that it names
        raise UsageError(f"{lacking}, and its agent is not an installed one.")
    settings, label = json.loads(facts["overrides"]), facts["agent"]
    entry = make_entry(
        facts["agent_source"], arena.suite, arena.budget, settings, label, device, where
    )
    if entry.id != one.entry_id:
        raise UsageError(f"{lacking}, and was made by another version of its agent.")
    one.candidates = [dataclasses.replace(entry, title=one.title)]
