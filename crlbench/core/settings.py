"""An agent's settings: the keywords of its constructor, its presets, and the user's changes."""

import fnmatch
import inspect
import json
import math
import re
import tomllib
import typing
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from .errors import UsageError, unknown
from .protocol import Needs

EMPTY = inspect.Parameter.empty


class Unparsed(str):
    """A value as typed on the command line, to be read as whatever type its setting has."""


class On:
    """In `Annotated`, marks a method's setting that exists only on these learners."""

    def __init__(self, *learners: str) -> None:
        self.learners = learners


@dataclass(frozen=True)
class Added:
    """In `Annotated`, marks a setting that came after an agent's release.

    At this value, which is also its default, the agent behaves as it did before. So the setting is
    then no part of an entry's identity.
    """

    neutral: Any


@dataclass
class _Setting:
    kind: Any
    value: Any
    owner: type

    def marks(self, kind: type) -> list[Any]:
        return [mark for mark in getattr(self.kind, "__metadata__", ()) if isinstance(mark, kind)]


def resolve(
    cls: type, scope: str, changes: Mapping[str, Any], users_scope: str = ""
) -> dict[str, Any]:
    """The value of every setting, for `scope` = "suite/budget".

    The presets of a user's own classes may also name `users_scope`.
    """
    found = _declared(cls, getattr(cls, "name", None), (scope, users_scope or scope))
    for name, value in changes.items():
        _change(found, name, value)
    # A default that is not plain data, such as a class, stays in the code, which is hashed.
    return {k: one.value for k, one in found.items() if one.value is EMPTY or _is_plain(one.value)}


def without_neutral(cls: type, settings: Mapping[str, Any]) -> dict[str, Any]:
    found = _declared(cls, getattr(cls, "name", None))
    return {k: v for k, v in settings.items() if Added(v) not in found[k].marks(Added)}


def _declared(
    cls: type, learner: Any, scopes: Sequence[str] = (), outer: Mapping[str, _Setting] = {}
) -> dict[str, _Setting]:
    """Each class from the base down sets its defaults, then its `presets` whose pattern matches.

    A constructor that takes `**settings` also has the settings of its base class. A method's
    presets also reach the `outer` settings, which are its learner's.
    """
    found: dict[str, _Setting] = {}
    preset: set[str] = set()
    for owner in cls.__mro__[-2::-1]:
        if "__init__" in vars(owner):
            own, inherits = _keywords(owner)
            if not inherits and (lost := preset - own.keys()):
                raise UsageError(
                    f"{owner.__name__} would lose its base's presets ({', '.join(sorted(lost))}). "
                    "Add **settings to its __init__, and pass them to super().__init__."
                )
            found = (found if inherits else {}) | {
                name: one
                for name, one in own.items()
                if all(learner in on.learners for on in one.marks(On))
            }
        if "method_classes" in vars(owner):
            found = _with_methods(owner, found, learner, scopes)
        known = scopes[:1] if owner.__module__.startswith("crlbench.") else scopes
        # A pattern that names no version is for every version of its suite.
        known = [*known, *(re.sub(r"@\d+/", "/", scope) for scope in known)]
        known = [*known, *(f"{learner}:{scope}" for scope in known)]
        for pattern, chosen in vars(owner).get("presets", {}).items():
            if any(fnmatch.fnmatchcase(scope, pattern) for scope in known):
                for name, value in chosen.items():
                    _change({**outer, **found}, name, value)
                preset |= chosen.keys() & found.keys()
    return found


def _with_methods(
    cls: Any, own: dict[str, _Setting], learner: str, scopes: Sequence[str]
) -> dict[str, _Setting]:
    theirs: dict[str, _Setting] = {}
    for method, names in zip(cls.method_classes, keywords_of_methods(cls), strict=True):
        found = _declared(method, learner, scopes, own)
        theirs |= {name: found[key] for name, key in names.items()}
    taken = {name.partition(".")[2] for name in theirs}
    return {f"{learner}.{k}" if k in taken else k: one for k, one in own.items()} | theirs


def keywords_of_methods(cls: Any) -> list[dict[str, str]]:
    """For each of an agent's methods, the keyword behind each setting.

    A keyword that two methods have, or that the learner has too, is set as in "redo.tau".
    """
    found = [_declared(one, cls.name) for one in (cls.learner_class, *cls.method_classes)]
    return [
        {
            f"{method.__name__.lower()}.{key}"
            if len({other[key].owner for other in found if key in other}) > 1
            else key: key
            for key in keys
        }
        for method, keys in zip(cls.method_classes, found[1:], strict=True)
    ]


def _change(found: Mapping[str, _Setting], name: str, value: Any) -> None:
    if meant := [other for other in found if other.partition(".")[2] == name]:
        raise UsageError(f"Setting {name} could mean {' or '.join(meant)}. Write one of those.")
    if name not in found:
        raise unknown("setting", name, found)
    found[name].value = _valid(name, value, found[name].kind)


def decides_needs(cls: type) -> Any:
    """The base whose `needs_for(settings)` applies, unless a subclass has stated its `needs`."""
    nearest = next((c for c in cls.__mro__ if {"needs", "needs_for"} & vars(c).keys()), object)
    return nearest if "needs_for" in vars(nearest) else None


def needs_of(cls: Any, settings: Mapping[str, Any]) -> Needs:
    needs: Any = cls.needs_for(settings) if decides_needs(cls) else getattr(cls, "needs", "nothing")
    if needs not in typing.get_args(Needs):
        raise unknown(f"value of {cls.__name__}.needs:", needs, typing.get_args(Needs))
    return needs


def require_complete(cls: type, settings: Mapping[str, Any]) -> None:
    for name, value in settings.items():
        if value is EMPTY:
            raise UsageError(f"{cls.__name__} has no default for {name}. Give --set {name}=VALUE.")


def _keywords(owner: type) -> tuple[dict[str, _Setting], bool]:
    """Each keyword's type and default, and whether further keywords are passed on."""
    constructor = vars(owner)["__init__"]
    parameters = list(inspect.signature(constructor).parameters.values())[2:]
    try:
        hints = typing.get_type_hints(constructor, include_extras=True)
    except (NameError, TypeError):  # a hint names something imported only for type checkers
        hints = {}
    named = [p for p in parameters if p.kind in (p.KEYWORD_ONLY, p.POSITIONAL_OR_KEYWORD)]
    own = {
        p.name: _Setting(hints.get(p.name, _type_of(p.default)), p.default, owner) for p in named
    }
    return own, any(p.kind == p.VAR_KEYWORD for p in parameters)


def _type_of(default: Any) -> Any:
    if type(default) is int:
        return int | float  # "weight=1" does not mean that 0.5 is wrong
    return type(default) if type(default) in (bool, float, str, list, tuple, dict) else Any


def _valid(name: str, value: Any, kind: Any) -> Any:
    candidates = _readings(value) if isinstance(value, Unparsed) else [value]
    try:
        adapter: TypeAdapter[Any] = TypeAdapter(kind)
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
