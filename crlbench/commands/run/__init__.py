"""`run`: make what a paper file asks for and is still missing."""

import dataclasses
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...core.errors import RunError, UsageError
from ...core.files import read_declaration
from ...core.run import Entry, Run
from ...jobs import tuning_log
from ...jobs.dispatch import complete
from ...jobs.extras import Extras
from ...jobs.placement import Placement
from ...jobs.reuse import settled
from ...reports import printable
from ...reports.tables import MISSING, Cell, Column, Table, heading, notes, tables, trust_line
from ...reports.terminal import paragraphs, table_text
from ..leaderboard import Leaderboard, published_folder
from ..tune import make_trials
from ..verify import leaderboards_in
from .declaration import Paper
from .outputs import Outputs, board_of, named
from .plan import Contender, arenas_of, contenders_of
from .publishing import Publisher


@dataclass(repr=False)
class Outcome:
    missing: Table  # what was lacking when the command began
    boards: dict[str, Leaderboard] = field(default_factory=dict)  # by the suites' keys
    files: dict[Path, str] = field(default_factory=dict)  # that were written; figures have captions

    def __repr__(self) -> str:
        parts = []
        for board in self.boards.values():
            full = tables(board, narrow=True)[0]  # with no room for names as long as a paper's
            kept = [i for i, one in enumerate(full.columns) if one.title not in ("Told", "Runs")]
            columns, rows = (
                [full.columns[i] for i in kept],
                [[x[i] for i in kept] for x in full.rows],
            )
            ranking = Table(heading(board), columns, rows)
            parts += [
                table_text(ranking),
                paragraphs(filter(None, [trust_line(board), *notes(board)])),
            ]
        wrote = (f"Wrote {path}{': ' + text if text else '.'}" for path, text in self.files.items())
        parts.append(paragraphs(map(printable, wrote)))
        return "\n\n".join(filter(None, parts)) or table_text(self.missing)


def run(
    file: str | Path,
    *,
    only: str | Sequence[str] = (),
    dry_run: bool = False,
    submit_to: str | Path | None = None,
    replace: bool = False,
    device: str = "auto",
    out: str | Path = "results",
    keep: bool | str = False,
    tensorboard: str | Path | None = None,
    quiet: bool = False,
    **placement: Any,
) -> Outcome:
    """Tune and run a paper file's agents, then write its tables and figures.

    `only` keeps some of the agents, and writes no tables or figures. `submit_to` is a clone of
    crlbench, on whose boards the entries are put. The other keywords are `evaluate`'s.
    Raises UsageError before any training, or RunError once all else is done.
    """
    file, out, where = Path(file), Path(out), Placement(**placement)
    if replace and submit_to is None:
        raise UsageError("--replace needs --submit-to.")
    boards = published_folder() if submit_to is None else leaderboards_in(Path(submit_to))
    paper = read_declaration(file, Paper)
    contenders = contenders_of(paper, file, arenas_of(paper, file, out, boards), device, where)
    outputs = Outputs(paper, file, contenders)
    contenders = named(contenders, [only] if isinstance(only, str) else only)
    publisher = None if submit_to is None else Publisher(paper, Path(submit_to), replace)
    if publisher:
        publisher.prepare(file, [one for one in contenders if not one.declared.published])
    work = _Work(out, where, quiet, borrow=publisher is None, extras=Extras(keep, tensorboard))
    outcome = Outcome(work.survey(contenders))
    if dry_run:
        return outcome
    outputs.require_writable()

    # A board's entries are finished in turn, so that an interruption leaves whole ones.
    in_turn = publisher and where.executor == "local"
    for batch in [[one] for one in contenders] if in_turn else [contenders]:
        work.finish(batch)
        for one in filter(work.is_done, batch):
            if publisher and not one.declared.published:
                outcome.files |= dict.fromkeys(work.publish(one, publisher), "")
    if all(map(work.is_done, contenders)):
        for arena in dict.fromkeys(one.arena for one in contenders):
            outcome.boards[arena.key] = board_of([x for x in contenders if x.arena is arena], out)
        if not only:
            written, problems = outputs.write(out)
            outcome.files |= written
            work.problems += problems
    if work.problems:
        raise RunError("\n".join(work.problems))
    return outcome


@dataclass
class _Work:
    out: Path
    where: Placement
    quiet: bool
    borrow: bool  # whether published runs stand in for her own
    extras: Extras
    problems: list[str] = field(default_factory=list)
    trials: dict[Contender, list[list[Run]]] = field(default_factory=dict)  # of each candidate

    def say(self, text: str) -> None:
        if not self.quiet:
            print("\n".join(map(printable, text.split("\n"))), file=sys.stderr, flush=True)

    def survey(self, contenders: Sequence[Contender]) -> Table:
        """Settle the entries that need no tuning, and count the runs that are missing."""
        rows, firsts = [], dict[str | None, Contender]()
        for one in contenders:
            trials = MISSING
            if one.declared.tune and not one.published:
                self.trials[one] = [
                    one.arena.tuning.runs(dataclasses.replace(entry, title=f"{one}, trial {i}"))
                    for i, entry in enumerate(one.candidates, 1)
                ]
                runs = [run for runs in self.trials[one] for run in runs]
                lacking = sum(not run.path(one.arena.tuning.folder).exists() for run in runs)
                trials = f"{lacking} of {len(runs)}"
            elif one.own_pairs:
                self._choose(one, one.candidates[0])
            lacking = len(self._lacking(one)) if one.entry else len(one.own_pairs)
            count = f"{'up to ' * (one in self.trials)}{lacking} of {len(one.arena.pairs)}"
            if (first := firsts.setdefault(one.entry_id, one)) is not one and one.entry_id:
                count = f"as {first.name}"
            rows.append([Cell(printable(x)) for x in (one.arena.key, one.name, trials, count)])
        columns = [Column("Suite", False), Column("Agent", False), Column("Tuning"), Column("Runs")]
        return Table("Runs that are missing", columns, rows)

    def _choose(self, one: Contender, entry: Entry) -> None:
        entry = dataclasses.replace(entry, tuning=tuning_log.spent(entry, self.out))
        one.entry = settled(entry, self.out)
        if self.borrow and not one.published:
            one.published = one.arena.published.get(one.entry.id)
            names = [found.card.name for found in one.arena.published.values()]
            plain = not (one.declared.settings or one.declared.grid or one.declared.tune)
            if plain and entry.label in names and not one.published:
                self.say(
                    f"{one} differs from the published entry, so it is run. To use that entry "
                    f'as it is, write published = "{entry.label}".'
                )

    def _runs(self, one: Contender) -> list[Run]:
        return [Run(one.entry, *pair) for pair in one.own_pairs] if one.entry else []

    def _lacking(self, one: Contender) -> list[Run]:
        return [run for run in self._runs(one) if not run.path(self.out).exists()]

    def is_done(self, one: Contender) -> bool:
        return one.entry_id is not None and not self._lacking(one)

    def finish(self, contenders: Sequence[Contender]) -> None:
        """All their trials share the jobs, and then all their runs do."""
        self._tune([one for one in contenders if one in self.trials])
        if runs := [run for one in contenders for run in self._runs(one)]:
            try:
                complete(runs, self.out, self.where, self.quiet, self.extras)
            except RunError as error:
                if error.blameless or error.results is None:
                    raise
                self.problems.append(str(error))

    def publish(self, one: Contender, publisher: Publisher) -> list[Path]:
        try:
            paths = publisher.publish(one, self.out)
        except UsageError as error:  # which must not hold up the entries after it
            self.problems.append(f"{one}: {error}")
            return []
        self.say(f"{one} is published in {paths[0]}." if paths else f"{one} is on the board.")
        return paths

    def _tune(self, contenders: Sequence[Contender]) -> None:
        if not contenders:
            return
        runs = [run for one in contenders for runs in self.trials[one] for run in runs]
        waiting = dataclasses.replace(self.where, detach=False)
        results = make_trials(runs, self.out, waiting, self.quiet)
        for one in contenders:
            lives = one.arena.tuning
            searched = list(dict.fromkeys(key for choice in one.declared.tune for key in choice))
            trials = [lives.trial(runs, searched, results) for runs in self.trials[one]]
            try:
                tuning = lives.ranked(trials)
            except RunError as error:
                self.problems.append(f"{one}: {error}")
                continue
            self.say(f"{one}:\n{tuning.table()}")
            best = next(i for i, trial in enumerate(trials) if trial is tuning.trials[0])
            self._choose(one, one.candidates[best])
