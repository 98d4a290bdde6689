"""Finding an agent's class from what the user typed, and identifying its code."""

import hashlib
import importlib
import inspect
import pickle
import sys
import traceback
import weakref
from dataclasses import dataclass
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Literal

import cloudpickle

from .errors import UsageError, unknown
from .files import digest
from .suite import Suite
from .user_code import Source

# The groups of entry points. One names a class, and the other a dict of forms by name.
CLASSES, TABLES = "crlbench.agents", "crlbench.agent_tables"


@dataclass(frozen=True)
class Form:
    """One form of a reference agent, and where it fits. Its class has a `version`."""

    target: str  # module:Class
    summary: str
    goal: Literal["control", "prediction"] = "control"
    actions: Literal["discrete", "continuous", "any"] = "discrete"
    suites: tuple[str, ...] = ()  # only these, if any are given
    gpu: bool = False  # it can use one, when asked to
    parallel: bool = False  # it can learn from several environments at once

    def fits(self, suite: Suite, actions: str | None) -> bool:
        return (
            self.goal == suite.goal
            and (self.goal == "prediction" or self.actions in ("any", actions))
            and (self.parallel or not suite.parallel)
            and (not self.suites or suite.name in self.suites)
        )


@dataclass(frozen=True)
class Pickled:
    """A class that is not loaded until the folders of the modules that it names lead the path."""

    content: bytes
    roots: tuple[str, ...]

    def load(self) -> type:
        sys.path[:0] = [root for root in self.roots if root not in sys.path[: len(self.roots)]]
        return pickle.loads(self.content)


@dataclass(frozen=True)
class AgentCode:
    """An agent's class, in a form that another process can load."""

    name: str  # its default label
    given: str  # what to type after --agent
    class_name: str
    version: str  # of a reference agent, or the hash of a user's code
    origin: Form | Source | Pickled | type
    source_hash: str = ""
    uses_torch: bool = False

    @property
    def identity(self) -> tuple[str, str]:
        return self.class_name, self.version

    def load(self) -> type:
        if self.uses_torch:
            importlib.import_module("torch")  # before seeding, even if the agent imports it late
        if isinstance(self.origin, Form):
            return EntryPoint("", self.origin.target, "").load()
        if isinstance(self.origin, Source):
            return getattr(self.origin.load(self.source_hash), self.class_name)
        return self.origin.load() if isinstance(self.origin, Pickled) else self.origin


def list_agents() -> dict[str, list[Form]]:
    """Every installed agent's forms. One registered as a plain class has none, and isn't loaded."""
    agents: dict[str, list[Form]] = {name: [] for name in entry_points(group=CLASSES).names}
    for table in entry_points(group=TABLES):
        agents |= table.load()
    return dict(sorted(agents.items()))


def agents_for(suite: Suite, actions: str | None) -> list[str]:
    agents = list_agents().items()
    return [name for name, forms in agents if any(form.fits(suite, actions) for form in forms)]


def misfit(name: str, reason: str, suite: Suite, actions: str | None) -> UsageError:
    fitting = ", ".join(agents_for(suite, actions)) or "none of the installed ones"
    return UsageError(f"{name} does not fit {suite.name}: {reason}.\nAgents that fit: {fitting}.")


def find_agent(agent: str | type, suite: Suite, actions: str | None) -> AgentCode:
    """The code for a name, "file.py:Class", "package.module:Class" or a class."""
    if isinstance(agent, type):
        return _of_class(agent)
    place, _, class_name = agent.rpartition(":")
    if agent.endswith(".py"):
        raise UsageError(f"Name the class too, as in --agent {agent}:MyAgent.")
    if place.endswith(".py"):
        return _of_source(class_name, agent, Source.of_file(Path(place).expanduser()), class_name)
    if place:
        return _of_source(class_name, agent, Source.of_module(place), class_name)
    if (forms := list_agents().get(agent)) is None:
        raise unknown("agent", agent, list_agents())
    if not forms:
        point = entry_points(group=CLASSES)[agent]
        return _of_source(agent, agent, Source.of_module(point.module), point.attr)
    form = next((form for form in forms if form.fits(suite, actions)), None)
    if form is None:
        near = [form for form in forms if form.goal == suite.goal]
        if not near:
            reason = f"it is a {forms[0].goal} agent, and this is a {suite.goal} suite"
        elif all(form.suites for form in near):
            suites = ", ".join(name for form in near for name in form.suites)
            reason = f"its {suite.goal} form runs on {suites}"
        elif any(form.actions in ("any", actions) and not form.suites for form in near):
            reason = "it learns from one environment, and this suite has several at once"
        else:
            kinds = dict.fromkeys(form.actions for form in near)
            reason = f"its action space must be {' or '.join(kinds)}"
        raise misfit(agent, reason, suite, actions)
    cls = EntryPoint("", form.target, "").load()
    return AgentCode(agent, agent, cls.__name__, f"v{versions_of(cls)}", form)


def versions_of(cls: type) -> str:
    """The `version` of each class in the line of descent, so that a base's change counts."""
    return ".".join(str(vars(c)["version"]) for c in cls.__mro__[::-1] if "version" in vars(c))


def _of_source(name: str, given: str, source: Source, class_name: str) -> AgentCode:
    if source.module.split(".")[0] == "crlbench":
        module, code_hash, packages = importlib.import_module(source.module), "", set[str]()
    else:
        try:
            code_hash, _, packages = source.scan()
            module = source.load(code_hash)
        except UsageError:
            raise
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [frame.lineno for frame in frames if frame.filename == str(source.path)]
            where = f"{source.path}, line {lines[-1]}" if lines else source.path
            raise UsageError(f"Cannot import {where}: {type(error).__name__}: {error}") from error
    classes = {key: value for key, value in vars(module).items() if isinstance(value, type)}
    if class_name not in classes:
        raise unknown(f"class in {source.path.name}:", class_name, classes)
    cls = classes[class_name]
    version = digest(code_hash, versions_of(cls))
    origin = source if code_hash else cls
    return AgentCode(name, given, class_name, version, origin, code_hash, "torch" in packages)


_hashes: weakref.WeakKeyDictionary[type, str] = weakref.WeakKeyDictionary()


def _of_class(cls: type) -> AgentCode:
    file = getattr(inspect.getmodule(cls), "__file__", None)
    given = f"{cls.__module__}:{cls.__qualname__}"
    if cls.__module__.split(".")[0] == "crlbench":
        code_hash, packages = "", set[str]()
    elif file and "<locals>" not in cls.__qualname__:
        code_hash, _, packages = Source.of_file(Path(file)).scan()
        if _hashes.setdefault(cls, code_hash) != code_hash:
            raise UsageError(f"{file} changed after it was imported. Reload it, or restart Python.")
    else:  # made in a notebook or a function, where only the class itself shows its code
        code_hash, packages = hashlib.sha256(cloudpickle.dumps(cls)).hexdigest(), {"torch"}
    version = digest(code_hash, versions_of(cls))
    return AgentCode(cls.__name__, given, cls.__qualname__, version, cls, "", "torch" in packages)
