"""Finding an agent's class from what the user typed."""

import importlib
import pickle
import re
import sys
import traceback
from dataclasses import dataclass, replace
from importlib.metadata import EntryPoint
from pathlib import Path
from typing import Any, Literal

from . import user_code
from .errors import UsageError, unknown
from .libraries import entry_points, is_users
from .suite import Suite
from .user_code import Source

# The groups of entry points. One names a class, and the other a dict of forms by name.
CLASSES, TABLES = "crlbench.agents", "crlbench.agent_tables"
# A control shows what a board's scale means, at one end or the other, and is not ranked.
Control = Literal["learns-nothing", "ceiling"]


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
    control: Control | None = None
    family: str = ""  # under which `list` shows it

    def fits(self, suite: Suite, actions: str | None) -> bool:
        return (
            self.goal == suite.goal
            and (self.goal == "prediction" or self.actions in ("any", actions))
            and (self.parallel or not suite.parallel)
            and (not self.suites or suite.preset_name.partition("@")[0] in self.suites)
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
class InFile:
    source: Source
    hash: str
    class_name: str


Origin = Form | InFile | Pickled | type


@dataclass(frozen=True)
class AgentCode:
    """An agent's class, or the methods that make it, in a form that another process can load."""

    name: str  # its default label
    given: str  # what to type after --agent
    origins: tuple[Origin, ...]
    learner: str  # the one that the suite picks for a method
    class_name: str = ""
    version: str = ""  # of the reference code in it
    uses_torch: bool = False
    is_method: bool = False

    @property
    def is_reference(self) -> bool:
        return all(isinstance(origin, Form) for origin in self.origins)

    @property
    def roots(self) -> dict[str, Path]:
        """For a `Watch`. A reference agent needs none, since it has a version."""
        sources = [source for origin in self.origins if (source := source_of(origin))]
        return (
            {}
            if self.is_reference
            else {"agent": sources[0].path.parent if sources else Path.cwd()}
        )

    @property
    def packages(self) -> list[str]:
        """That hold its classes, and count as her code even if they are installed."""
        return [x.source.module.partition(".")[0] for x in self.origins if isinstance(x, InFile)]

    @property
    def can_use_gpu(self) -> bool:
        return all(origin.gpu for origin in self.origins if isinstance(origin, Form))

    def classes(self) -> list[Any]:
        if self.uses_torch:
            importlib.import_module("torch")  # before seeding, even if the agent imports it late
        sources = tuple((one.source, one.hash) for one in self.origins if isinstance(one, InFile))
        modules = iter(user_code.load(sources) if sources else ())

        def load(origin: Origin) -> type:
            if isinstance(origin, InFile):
                found = {k: x for k, x in vars(next(modules)).items() if isinstance(x, type)}
                if origin.class_name not in found:
                    raise unknown(f"class in {origin.source.path.name}:", origin.class_name, found)
                return found[origin.class_name]
            if isinstance(origin, Form):
                return EntryPoint("", origin.target, "").load()
            return origin.load() if isinstance(origin, Pickled) else origin

        return [load(origin) for origin in self.origins]

    def load(self) -> type:
        """A method has `as_agent`, which puts it on a learner with any others."""
        classes = self.classes()
        if method := next((cls for cls in classes if hasattr(cls, "as_agent")), None):
            return method.as_agent(classes, self.learner)
        if len(classes) > 1:
            raise UsageError(f"{self.name} joins whole agents. Only methods can be composed.")
        return classes[0]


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
    """The code for a class, a name, "file.py:Class", "package.module:Class", or "a+b" of those."""
    if isinstance(agent, type):
        names: tuple[Any, ...] = (agent.__name__,)
        given, origins = f"{agent.__module__}:{agent.__qualname__}", list[Origin]([agent])
    else:
        names, found = zip(*(_find(part, suite, actions) for part in parts_of(agent)), strict=True)
        given, origins = agent, list(found)
    learner = "sac" if actions == "continuous" else "ppo" if suite.parallel else "dqn"
    return AgentCode("+".join(names), given, tuple(origins), learner)


def load_agent(code: AgentCode, suite: Suite) -> AgentCode:
    """Import it, and fill in what only its class can say."""
    origins = code.origins
    try:
        classes = code.classes()
    except UsageError:
        raise
    except Exception as error:
        raise _cannot_import(
            error, [x.source.path for x in origins if isinstance(x, InFile)]
        ) from error
    if suite.goal == "prediction" and any(hasattr(cls, "as_agent") for cls in classes):
        raise misfit(code.name, "it is a method, and this is a prediction suite", suite, None)
    cls = code.load()
    return replace(
        code,
        class_name=vars(cls).get("published_as", cls.__name__),
        version=f"v{versions_of(cls)}",
        is_method=hasattr(classes[0], "as_agent"),
        uses_torch=any(map(_uses_torch, origins)),
    )


def seen_from(folder: Path, agent: str) -> str:
    """What to type here for an agent whose files are named from another folder."""
    parts = [part.rpartition(":") for part in parts_of(agent)]
    return "+".join(
        f"{folder / Path(place).expanduser() if place.endswith('.py') else place}{colon}{name}"
        for place, colon, name in parts
    )


def parts_of(agent: str) -> list[str]:
    """A path may hold a +, so only one after a class or an agent's name divides."""
    parts = [""]
    for piece in agent.split("+"):
        ended = re.search(r".:\w+$", parts[-1]) or parts[-1] in list_agents()
        plain = parts[-1] and ":" not in agent
        parts[-1:] = [parts[-1], piece] if ended or plain else [f"{parts[-1]}+{piece}".lstrip("+")]
    return parts


def _find(agent: str, suite: Suite, actions: str | None) -> tuple[str, Origin]:
    """With its default label."""
    place, _, class_name = agent.rpartition(":")
    if agent.endswith(".py"):
        raise UsageError(f"Name the class too, as in --agent {agent}:MyAgent.")
    if place.endswith(".py"):
        return class_name, _in_file(Source.of_file(Path(place).expanduser()), class_name)
    if place:
        return class_name, _in_file(Source.of_module(place), class_name)
    if (forms := list_agents().get(agent)) is None:
        raise unknown("agent", agent, list_agents())
    if not forms:
        point = entry_points(group=CLASSES)[agent]
        return agent, _in_file(Source.of_module(point.module), point.attr)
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
    return agent, form


def _in_file(source: Source, class_name: str) -> Origin:
    if source.module.split(".")[0] == "crlbench":
        module = importlib.import_module(source.module)
        classes = {name: x for name, x in vars(module).items() if isinstance(x, type)}
        if class_name not in classes:
            raise unknown(f"class in {source.module}:", class_name, classes)
        return classes[class_name]
    try:
        return InFile(source, source.hash(), class_name)
    except (SyntaxError, ValueError) as error:
        raise _cannot_import(error, [source.path]) from error


def _cannot_import(error: Exception, paths: list[Path]) -> UsageError:
    frames = [x for x in traceback.extract_tb(error.__traceback__) if Path(x.filename) in paths]
    where = f"{frames[-1].filename}, line {frames[-1].lineno}" if frames else paths and paths[0]
    return UsageError(f"Cannot import {where or 'the agent'}: {type(error).__name__}: {error}")


def source_of(origin: Origin) -> Source | None:
    """The file of a user's class. One from a notebook has none."""
    if isinstance(origin, type) and not origin.__module__.startswith("crlbench."):
        file = getattr(sys.modules.get(origin.__module__), "__file__", None)
        return Source.of_file(Path(file)) if file and Path(file).is_file() else None
    return origin.source if isinstance(origin, InFile) else None


def _uses_torch(origin: Origin) -> bool:
    if source := source_of(origin):
        return any(name in source.scan()[1] for name in ("torch", "stable_baselines3"))
    return isinstance(origin, type) and is_users(origin.__module__)


def versions_of(cls: type) -> str:
    """The `version` of each class in the line of descent and in its methods', so that all count."""
    line = [c for one in (cls, *getattr(cls, "method_classes", ())) for c in one.__mro__[::-1]]
    return ".".join(str(vars(c)["version"]) for c in line if "version" in vars(c))
