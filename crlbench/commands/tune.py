"""`tune`: search an agent's settings, on seeds that no official run uses."""

import dataclasses
import itertools
import math
import re
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from ..core.errors import RunError, UsageError
from ..core.run import Entry, Run
from ..core.settings import Unparsed, as_text
from ..core.suite import Suite
from ..core.suite_files import load_suite
from ..jobs import tuning_log
from ..jobs.dispatch import complete
from ..jobs.placement import Placement
from ..jobs.planning import MAX_RUNS, make_entry, make_grid
from ..jobs.reuse import settled
from ..results.cards import command_for
from ..results.tables import Results
from ..scoring import catalogue, metrics
from ..scoring.constants import task_constants
from ..scoring.statistics import Estimate, estimate

FIRST_SEED = 2001
MAX_TRIALS = 10_000
RAW = catalogue.Metric("raw", "Mean raw final score")


@dataclass(frozen=True)
class Range:
    """Whole numbers, if both ends are."""

    low: float
    high: float
    log: bool = False


@dataclass(frozen=True)
class Trial:
    settings: dict[str, Any]  # those that were searched
    entry: Entry
    score: Estimate | None  # None if a run failed, or has no score
    undefined: str | None = None  # why it has none


@dataclass(frozen=True, repr=False)
class Tuning:
    metric: catalogue.Metric
    trials: list[Trial]  # the best first
    out: Path

    @property
    def best(self) -> dict[str, Any]:
        """The settings to give to `evaluate`."""
        return self.trials[0].entry.overrides

    def table(self) -> str:
        from ..reports import printable
        from ..reports.tables import Cell, Column, Table, cell
        from ..reports.terminal import paragraphs, table_text

        rows = [
            [
                Cell(printable(", ".join(f"{k}={as_text(v)}" for k, v in trial.settings.items()))),
                cell(trial.score, 3, interval=False)
                if trial.score
                else Cell("undefined" if trial.undefined else "failed"),
            ]
            for trial in self.trials
        ]
        columns = [Column("Settings", False), Column(self.metric.title)]
        table = table_text(Table("Trials, the best first (mean ± standard error)", columns, rows))
        for reason in sorted({trial.undefined for trial in self.trials if trial.undefined}):
            note = f"A trial is undefined where {reason}. It is not ranked, and could be the best."
            table += f"\n\n{paragraphs([note])}"
        return table

    def __repr__(self) -> str:
        entry = self.trials[0].entry
        command = command_for(entry.code.given, entry.suite.source, entry.budget, self.best)
        out = [] if self.out == Path("results") else ["--out", str(self.out)]
        advice = f"To run the best on the official grid:\n{shlex.join(command + out)}"
        return f"{self.table()}\n\n{advice}"


class TuningLives:
    """The lives that every trial lives: these sequences and seeds, cut to their `first` part."""

    def __init__(
        self, suite: Suite, budget: str, pairs: Sequence[tuple[int, int]], first: float, out: Path
    ) -> None:
        whole = suite.sequences_at(budget)
        cut = [tasks[: math.ceil(round(first * len(tasks), 9))] for tasks in whole]
        self.pairs, self.out, self.folder = pairs, out, out / tuning_log.FOLDER
        self.suite = suite.with_sequences(budget, cut)
        self.metric, self.score = _objective(suite, budget, {g for i, _ in pairs for g in cut[i]})

    def runs(self, entry: Entry) -> list[Run]:
        """The trial of an entry that was planned for the whole suite."""
        entry = dataclasses.replace(entry, label=entry.code.name, suite=self.suite, official=False)
        entry = settled(entry, self.folder)
        return [Run(entry, *pair) for pair in self.pairs]

    def trial(self, runs: Sequence[Run], searched: Iterable[str], results: Results) -> Trial:
        entry = runs[0].entry
        mine = results.where(pl.col("entry_id") == entry.id)
        outcome = self.score(mine) if len(mine.runs) == len(runs) else (None, None)
        return Trial({key: entry.settings[key] for key in searched}, entry, *outcome)

    def ranked(self, trials: Iterable[Trial]) -> Tuning:
        """Of trials that tie, the one tried first wins."""
        tried, sign = list({one.entry.id: one for one in trials}.values()), self.metric.direction
        tried.sort(key=lambda trial: -sign * trial.score.value if trial.score else math.inf)
        if tried[0].score is None:
            reason = next((f": {trial.undefined}" for trial in tried if trial.undefined), "")
            raise RunError(f"No trial finished with a score{reason}.")
        return Tuning(self.metric, tried, self.out)


def make_trials(runs: Sequence[Run], out: Path, where: Placement, quiet: bool) -> Results:
    """A setting that diverges is an answer, so its failed runs are noted and left out."""
    try:
        return complete(runs, out / tuning_log.FOLDER, where, quiet)
    except RunError as error:
        if error.blameless or error.results is None:
            raise
        for run in runs:
            if run.id not in error.results.runs["run_id"]:
                tuning_log.note_failure(run, out)
        return error.results


def read_values(text: str) -> list[Unparsed]:
    """Split at the commas that are outside brackets, so that a value can be a list."""
    return [Unparsed(part.strip()) for part in re.split(r",(?![^\[]*\])", text)]


def read_range(key: str, text: str) -> Range:
    ends = text.removesuffix(":log").split(":")
    try:
        low, high = (int(end) if end.lstrip("-").isdigit() else float(end) for end in ends)
    except ValueError:
        raise UsageError(f"Write --search {key}=LOW:HIGH or LOW:HIGH:log, not {text!r}.") from None
    return Range(low, high, text.endswith(":log"))


def tune(
    agent: str | type,
    suite: str | Path | Suite,
    *,
    grid: Mapping[str, Sequence[Any]] | None = None,
    search: Mapping[str, Range | tuple[Any, ...]] | None = None,
    trials: int | None = None,
    budget: str = "quick",
    settings: Mapping[str, Any] | None = None,
    sequences: Iterable[int] | None = None,
    repeats: int = 3,
    first: float = 1.0,
    device: str = "auto",
    out: str | Path = "results",
    quiet: bool = False,
    **placement: Any,
) -> Tuning:
    """Try all of `grid`; or, given `search` or `trials`, let Optuna choose from both.

    Every trial lives the same lives: `repeats` seeds of each sequence, cut to their `first` part.
    """
    suite, out, grid, fixed = load_suite(suite), Path(out), dict(grid or {}), dict(settings or {})
    where = Placement(**placement, detach=False)
    ranges = {k: v if isinstance(v, Range) else Range(*v) for k, v in (search or {}).items()}
    _refuse_bad_search(grid, ranges, fixed, trials, repeats, first)
    pairs = make_grid(suite, budget, sequences, range(FIRST_SEED, FIRST_SEED + repeats))
    lives = TuningLives(suite, budget, pairs, first, out)

    def plan(choice: Mapping[str, Any]) -> Entry:
        return make_entry(agent, suite, budget, fixed | dict(choice), device=device, where=where)

    def attempt(entries: Sequence[Entry]) -> list[Trial]:
        planned = [lives.runs(entry) for entry in entries]
        results = make_trials([run for runs in planned for run in runs], out, where, quiet)
        return [lives.trial(runs, (*grid, *ranges), results) for runs in planned]

    if ranges or trials:
        ends = {key: [span.low, span.high] for key, span in ranges.items()}
        start = {key: values[0] for key, values in (grid | ends).items()}
        for key, values in (grid | ends).items():  # refuse a bad value before any training
            for value in values:
                plan(start | {key: value})
        return lives.ranked(
            _with_optuna(grid, ranges, trials or 20, lives.metric, lambda c: attempt([plan(c)])[0])
        )
    return lives.ranked(attempt([plan(choice) for choice in combinations(grid)]))


def combinations(grid: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(grid, one, strict=True)) for one in itertools.product(*grid.values())]


def _refuse_bad_search(
    grid: Mapping[str, Sequence[Any]],
    ranges: Mapping[str, Range],
    fixed: Mapping[str, Any],
    trials: int | None,
    repeats: int,
    first: float,
) -> None:
    if not (grid or ranges) or not all(grid.values()):
        raise UsageError("Say what to try, as in --grid learning_rate=1e-3,3e-4.")
    keys = [*grid, *ranges, *fixed]
    if twice := [key for key in keys if keys.count(key) > 1]:
        raise UsageError(f"Give {twice[0]} to only one of --grid, --search and --set.")
    for key, span in ranges.items():
        if not (0 if span.log else -math.inf) < span.low < span.high < math.inf:
            raise UsageError(f"The range of {key} must rise, and start above 0 if it is log.")
    count = math.prod(map(len, grid.values())) if trials is None else trials
    if not 1 <= count <= MAX_TRIALS:
        raise UsageError(f"Ask for 1 to {MAX_TRIALS:,} trials, not {count:,}.")
    if not 1 <= repeats <= MAX_RUNS // count:
        raise UsageError(f"--repeats must be 1 to {MAX_RUNS // count:,}, not {repeats}.")
    if not 0 < first <= 1:
        raise UsageError(f"--first is a fraction of a life, above 0 and up to 1, not {first}.")


def _objective(
    suite: Suite, budget: str, tasks: set[str]
) -> tuple[catalogue.Metric, Callable[[Results], tuple[Estimate | None, str | None]]]:
    """The suite's headline score, or a raw one while these tasks have no constants."""
    constants = {task: c for task, c in task_constants(suite, budget).items() if task in tasks}
    headline = catalogue.MAIN[suite.scored_as][0]
    raw = suite.kind == "retention" and not metrics.can_normalise(constants)

    def score(results: Results) -> tuple[Estimate | None, str | None]:
        scores = metrics.score_runs(results, suite.scored_as, constants)
        if raw and suite.scored_as == "plasticity":
            return estimate(scores["raw_life"]), None
        if raw:
            finals = scores.select(pl.selectors.starts_with(catalogue.final_key("")))
            return estimate(finals.mean_horizontal()), None
        if reason := metrics.why_undefined(scores, headline.key):
            return None, reason
        return estimate(scores[headline.key].drop_nulls()), None

    return RAW if raw else headline, score


def _with_optuna(
    grid: Mapping[str, Sequence[Any]],
    ranges: Mapping[str, Range],
    trials: int,
    metric: catalogue.Metric,
    attempt: Callable[[dict[str, Any]], Trial],
) -> list[Trial]:
    """One trial at a time from a fixed seed, so that a repeated command finds its runs done."""
    try:
        import optuna
    except ImportError:
        raise UsageError("--search and --trials need Optuna: pip install optuna") from None
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    sampler = optuna.samplers.TPESampler(seed=0, n_startup_trials=min(10, max(trials // 3, 2)))
    study, tried = optuna.create_study(direction="maximize", sampler=sampler), []
    for _ in range(trials):
        asked = study.ask()
        choice = {
            key: values[asked.suggest_categorical(key, range(len(values)))]
            for key, values in grid.items()
        }
        for key, span in ranges.items():
            if isinstance(span.low, int) and isinstance(span.high, int):
                choice[key] = asked.suggest_int(key, span.low, span.high, log=span.log)
            else:  # three figures are plenty, and can be typed
                value = float(f"{asked.suggest_float(key, span.low, span.high, log=span.log):.3g}")
                choice[key] = min(max(value, span.low), span.high)
        tried.append(trial := attempt(choice))
        study.tell(asked, metric.direction * trial.score.value if trial.score else -math.inf)
    return tried
