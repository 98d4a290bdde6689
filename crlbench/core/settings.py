"""An agent's settings: the keywords of its constructor, its presets, and the user's changes."""

import fnmatch
import inspect
import json
import math
import tomllib
import typing
from collections.abc import Mapping
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from .errors import UsageError, unknown

EMPTY = inspect.Parameter.empty


class Typed(str):
    """A value as typed on the command line, to be read as whatever type its setting has."""


def resolve(cls: type, scope: str, changes: Mapping[str, Any]) -> dict[str, Any]:
    """The value of every setting, for `scope` = "suite/budget".

    Each class from the base down sets its defaults, then its `presets` whose pattern matches.
    A constructor that takes `**settings` also has the settings of its base class.
    """
    types: dict[str, Any] = {}
    values: dict[str, Any] = {}
    preset: set[str] = set()
    for owner in cls.__mro__[-2::-1]:
        if "__init__" in vars(owner):
            own, inherits = _keywords(owner)
            if not inherits and (lost := preset - own.keys()):
                raise UsageError(
                    f"{owner.__name__} would lose its base's presets ({', '.join(sorted(lost))}). "
                    "Add **settings to its __init__, and pass them to super().__init__."
                )
            if not inherits:
                types, values = {}, {}
            types |= {name: kind for name, (kind, _) in own.items()}
            values |= {name: default for name, (_, default) in own.items()}
        for pattern, chosen in vars(owner).get("presets", {}).items():
            if fnmatch.fnmatchcase(scope, pattern):
                values |= {name: _valid(name, value, types) for name, value in chosen.items()}
                preset |= chosen.keys()
    values |= {name: _valid(name, value, types) for name, value in changes.items()}
    # A default that is not plain data, such as a class, stays in the code, which is hashed.
    return {name: value for name, value in values.items() if value is EMPTY or _is_plain(value)}


def require_complete(cls: type, settings: Mapping[str, Any]) -> None:
    for name, value in settings.items():
        if value is EMPTY:
            raise UsageError(f"{cls.__name__} has no default for {name}. Give --set {name}=VALUE.")


def _keywords(owner: type) -> tuple[dict[str, tuple[Any, Any]], bool]:
    """Each keyword's type and default, and whether further keywords are passed on."""
    constructor = vars(owner)["__init__"]
    parameters = list(inspect.signature(constructor).parameters.values())[2:]
    try:
        hints = typing.get_type_hints(constructor, include_extras=True)
    except (NameError, TypeError):  # a hint names something imported only for type checkers
        hints = {}
    named = [p for p in parameters if p.kind in (p.KEYWORD_ONLY, p.POSITIONAL_OR_KEYWORD)]
    own = {p.name: (hints.get(p.name, _type_of(p.default)), p.default) for p in named}
    return own, any(p.kind == p.VAR_KEYWORD for p in parameters)


def _type_of(default: Any) -> Any:
    if type(default) is int:
        return int | float  # "weight=1" does not mean that 0.5 is wrong
    return type(default) if type(default) in (bool, float, str, list, tuple, dict) else Any


def _valid(name: str, value: Any, types: Mapping[str, Any]) -> Any:
    if name not in types:
        raise unknown("setting", name, types)
    candidates = _readings(value) if isinstance(value, Typed) else [value]
    try:
        adapter: TypeAdapter[Any] = TypeAdapter(types[name])
    except PydanticUserError:
        raise UsageError(f"Setting {name} has a type that cannot be set from outside.") from None
    problems = []
    for candidate in candidates:
        if hasattr(candidate, "item"):  # a NumPy scalar
            candidate = candidate.item()
        if not _is_plain(candidate):
            problems.append("it should be a finite number, text, true, false, none or a list")
            continue
        whole = isinstance(candidate, float) and candidate.is_integer()  # 1e4 can be a count
        for form in [int(candidate), candidate] if whole else [candidate]:
            try:
                return adapter.validate_json(json.dumps(form), strict=True)
            except ValidationError as error:
                problems.append(error.errors()[-1]["msg"].replace("Input", "it"))
    raise UsageError(f"Setting {name} cannot be {value!r}: {problems[0]}.")


def _readings(text: str) -> list[Any]:
    """The text as a literal, if it is one, and as itself."""
    words = {"true": True, "false": False, "none": None, "null": None}
    if text.lower() in words:
        return [words[text.lower()], str(text)]
    for read in (int, float, lambda text: tomllib.loads(f"value = {text}")["value"]):
        try:
            return [read(text), str(text)]
        except ValueError:
            continue
    return [str(text)]


def as_text(value: Any) -> str:
    """A value as one would type it after --set."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{json.dumps(k)}={json.dumps(v)}" for k, v in value.items()) + "}"
    if isinstance(value, str) and _readings(value) == [value]:
        return value
    return json.dumps(value, separators=(",", ":"))


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    if isinstance(value, dict):
        return all(isinstance(key, str) and _is_plain(item) for key, item in value.items())
    if isinstance(value, float):
        return math.isfinite(value)
    return value is None or type(value) in (bool, int, str)
