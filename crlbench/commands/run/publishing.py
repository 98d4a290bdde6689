"""Putting a paper file's entries on a board, each with a card that says how it was tuned."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

from ...core.errors import UsageError
from ...core.files import require_writable, slug
from ...core.settings import as_text
from ...core.suite_files import list_suites
from ..submit import submit
from .declaration import CardTable, Paper
from .plan import Contender, counted, located


class Publisher:
    def __init__(self, paper: Paper, checkout: Path, replace: bool) -> None:
        self.paper, self.checkout, self.replace = paper, checkout, replace

    def prepare(self, file: Path, contenders: Sequence[Contender]) -> None:
        """Refuse what `submit` would, and find the entries that are on the board already."""
        installed = [suite.path for suite in list_suites(every_version=True)]
        files: set[Path] = set()
        ids: set[str] = set()
        for one in contenders:
            with located(file, f"agents.{one.key}"):
                arena = one.arena
                if arena.suite.path not in installed:
                    raise UsageError(f"{arena.key} is not an installed suite, so it has no board.")
                if not set(arena.pairs) <= set(arena.suite.grid(arena.budget)):
                    raise UsageError(f"A board has only the official seeds of {arena.key}.")
                if not self._card(one)["authors"]:
                    raise UsageError('Its card needs authors. Add [cards] with authors = "...".')
                if (
                    path := arena.suite.board_folder(Path(), arena.budget) / slug(one.name)
                ) in files:
                    raise UsageError(f"Two entries would be published as {path}.parquet.")
                if not one.declared.tune and one.candidates[0].id in ids:
                    raise UsageError(f"{one.name} is the same entry as an earlier one.")
                files.add(path)
                ids |= set() if one.declared.tune else {one.candidates[0].id}
                self._find(one)
        require_writable(self.checkout / "leaderboards")

    def _find(self, one: Contender) -> None:
        ids = [entry.id for entry in one.candidates]
        for found in one.arena.published.values():
            card, named = found.card, found.path.stem == slug(one.name)
            if not named and ids == [card.entry_id]:
                raise UsageError(f"It is already published as {card.name!r}, in {found.path}.")
            if named and card.entry_id in ids and _search(one) in card.tuning:
                one.published = found if set(one.arena.pairs) <= found.pairs else None
            elif named and not self.replace:
                raise UsageError(
                    f"{found.path} holds another entry, or one that was tuned otherwise. "
                    "Give --replace to overwrite it."
                )

    def _card(self, one: Contender) -> dict[str, str]:
        said = self.paper.cards.model_dump() | one.declared.model_dump(exclude_none=True)
        card = {key: (said[key] or "").strip() for key in CardTable.model_fields}
        return card | {"tuning": f"{card['tuning']} {_search(one)}".strip()}

    def publish(self, one: Contender, out: Path) -> list[Path]:
        """Give the files that were written: none, if its runs and its card are there already."""
        arena, card = one.arena, self._card(one)
        if one.published:
            old = one.published.card
            same = all(card[key] == getattr(old, key) for key in ("authors", "link", "description"))
            if same and old.tuning.startswith(card["tuning"]) and old.name == one.name:
                return []
            runs = one.published.path
        else:
            assert one.entry is not None
            runs = one.entry.folder(out)
        return submit(
            str(one.entry_id),
            arena.suite,
            authors=card["authors"],
            link=card["link"],
            description=card["description"],
            tuning=card["tuning"],
            name=one.name,
            budget=arena.budget,
            results=runs,
            to=self.checkout,
            incomplete=len(arena.pairs) < len(arena.suite.grid(arena.budget)),
            replace=self.replace or bool(one.published),
        )


def _search(one: Contender) -> str:
    """The card's sentence on the tuning that the file declares."""
    choices, rules = one.declared.tune, one.arena.declared.tuning
    if not choices:
        return ""
    tried: dict[str, dict[str, None]] = {}
    for key in dict.fromkeys(key for choice in choices for key in choice):
        tried[key] = dict.fromkeys(as_text(entry.settings[key]) for entry in one.candidates)
    values = "; ".join(f"{key} {', '.join(texts)}" for key, texts in tried.items())
    equal = ", as many as every tuned entry of this board had" if rules.trials else ""
    part = f"the first {rules.first:.0%} of " if rules.first < 1 else ""
    return (
        f"The best of {len(choices)} settings{equal} ({textwrap.shorten(values, 600)}), on "
        f"{part}{counted(one.arena.tuning.pairs)}."
    )
