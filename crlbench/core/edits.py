"""Telling the values that a user has set from those that her files, or her runs, have made."""

import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

from .inputs import UNEDITED
from .remembered import was_watched
from .values import SCALARS, Values

# For each value: its owner, its hash as she gave it, and its hash when the harness last left it.
_values: dict[tuple[int, str], tuple[Any, str, str]] = {}


def as_given(values: Values, just_imported: Collection[str]) -> dict[str, str]:
    """Their hashes as she gave them, whatever earlier runs have appended to a list or a cache."""
    found = {}
    for name, now in values.hashes.items():
        (owner, key), scalar = values.slots[name], type(values.value(name)) in SCALARS
        _, given, left = _values.get((id(owner), key), (None, "", ""))
        if not given and _file_of(owner) in just_imported:
            given = UNEDITED + now
        elif now != left or (scalar and given[0] != UNEDITED):
            given = now
        _values[id(owner), key], found[name] = (owner, given, now), given
    return found


def edited(values: Values) -> list[str]:
    """Those that she may have set, which another process would not get from her files."""
    given = {name: _values.get((id(owner), key)) for name, (owner, key) in values.slots.items()}
    return [name for name, found in given.items() if not (found and found[1].startswith(UNEDITED))]


def note_left(values: Values) -> None:
    """After the harness has used them. Any later change to one is then the user's."""
    values = Values(values.roots)  # a late import may have brought more within reach
    for name, now in values.hashes.items():
        owner, key = values.slots[name]
        if found := _values.get((id(owner), key)):
            _values[id(owner), key] = owner, found[1], now
        elif was_watched(_file_of(owner)):
            _values[id(owner), key] = owner, UNEDITED + now, now


def _file_of(owner: Any) -> str:
    module = sys.modules.get(owner.__module__) if isinstance(owner, type) else None
    file = (owner if isinstance(owner, dict) else getattr(module, "__dict__", {})).get("__file__")
    return str(Path(file).resolve()) if file else ""
