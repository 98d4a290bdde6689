"""The card that goes with a published entry: who made it, what it was told, how it was tuned."""

import json
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any

import tomli_w
from pydantic import AfterValidator, Field

from ..core.files import Declaration, one_line, read_declaration, write_text
from ..core.protocol import Needs
from ..core.settings import as_text
from ..core.suite import Name


def _web_address(text: str) -> str:
    if text and not re.fullmatch(r"https?://\S+", text):
        raise ValueError("it should start with https:// or http://, and hold no spaces")
    return text


Line = Annotated[str, Field(max_length=2000), AfterValidator(one_line)]
Text = Annotated[str, Field(min_length=1, max_length=2000), AfterValidator(one_line)]
Link = Annotated[Line, AfterValidator(_web_address)]


class Card(Declaration):
    name: Name
    authors: Text
    link: Link = ""
    description: Line = ""
    needs: Needs
    tuning: Text
    command: Line
    entry_id: str
    incomplete: bool = False  # it holds only a part of the official grid


def read_card(entry: Path) -> Card:
    return read_declaration(entry.with_suffix(".toml"), Card)


def write_card(entry: Path, card: Card) -> None:
    fields = card.model_dump(exclude=None if card.incomplete else {"incomplete"})
    write_text(entry.with_suffix(".toml"), tomli_w.dumps(fields))


def command_of(
    run: Mapping[str, Any], suite: str, pairs: Collection[tuple[int, int]] = ()
) -> list[str]:
    """The words of the command on a card, from any row of its entry's runs."""
    source, overrides = run["agent_source"], json.loads(run["overrides"])
    words = command_for(source, suite, run["budget"], overrides, pairs)
    if run["agent"] not in (
        source,
        "+".join(part.rpartition(":")[2] for part in source.split("+")),
        source.rpartition(":")[2],
    ):
        words.append(f"--name={run['agent']}")
    return words


def command_for(
    agent: str,
    suite: str,
    budget: str,
    overrides: Mapping[str, Any],
    pairs: Collection[tuple[int, int]] = (),
) -> list[str]:
    """The words of the command that makes an entry, or at least these of its runs."""
    words = ["crlbench", "evaluate", "--agent", agent, "--suite", suite, "--budget", budget]
    for key, value in overrides.items():
        words += ["--set", f"{key}={as_text(value)}"]
    if not pairs:
        return [*words, "--full"]
    sequences, seeds = (",".join(map(str, sorted(set(one)))) for one in zip(*pairs, strict=True))
    return [*words, "--sequences", sequences, "--seeds", seeds]
