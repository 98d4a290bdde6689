"""The code behind an agent or an environment, as inputs of its runs."""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from .edits import as_given
from .libraries import is_users
from .user_code import Source
from .values import Values
from .watching import Watch


def note_code(watch: Watch, side: str, objects: Iterable[Any], sources: Iterable[Source]) -> Values:
    """These objects as they are in memory, and every file that they or the sources may import.

    A script's own file is left out, so that she can edit the loop or the plots around her class.
    """
    values = Values(objects)
    for name, given in as_given(values, watch.imported).items():
        watch.found[side]["value", name] = given
    modules = (sys.modules.get(name) for name in values.modules - {"__main__"})
    files = (Path(getattr(module, "__file__", None) or "") for module in modules)
    loaded = [Source.of_file(file) for file in files if file.suffix == ".py" and file.is_file()]
    for source in {*sources, *loaded}:
        for path in source.scan()[0].values():
            watch.note(side, "file", path.resolve())
    return values


def note_environment(watch: Watch, env: Any, modules: Iterable[str]) -> Values:
    """Its classes and its registration. An installed package counts as a whole."""
    import gymnasium as gym

    parts = list(_parts(env, set()))
    for part in parts:
        if registered := gym.registry.get(getattr(part.unwrapped.spec, "id", "")):
            facts = registered.entry_point, registered.kwargs, registered.max_episode_steps
            watch.found["environment"]["value", f"registered as {registered.id}"] = Values(
                facts
            ).hash
    # Every environment has Gymnasium's own bases and wrappers, whose upgrade changes no task.
    generic = "gymnasium.core", "gymnasium.vector", "gymnasium.wrappers", "gymnasium.utils"
    named = {*modules, *(cls.__module__ for part in parts for cls in type(part).__mro__)}
    for module in (name for name in named if not (name.startswith(generic) or is_users(name))):
        if (top := module.partition(".")[0]) not in ("crlbench", *sys.stdlib_module_names):
            watch.note("environment", "package", top)
    specs = (gym.registry.get(getattr(part.unwrapped.spec, "id", "")) for part in parts)
    creators = [(spec.entry_point, spec.vector_entry_point) for spec in specs if spec]
    found = (getattr(sys.modules.get(name), "__file__", None) for name in named if is_users(name))
    sources = [Source.of_file(Path(x)) for x in found if x and x != _script() and x.endswith(".py")]
    return note_code(watch, "environment", [*map(type, parts), *creators], sources)


def _script() -> str | None:
    return getattr(sys.modules["__main__"], "__file__", None)


def _parts(env: Any, seen: set[int]) -> Iterator[Any]:
    """It, its wrappers, and any other environments that those hold."""
    import gymnasium as gym

    if isinstance(env, gym.Env | gym.vector.VectorEnv) and id(env) not in seen:
        seen.add(id(env))
        yield env
        for held in vars(env).values():
            for one in held[:100] if isinstance(held, list | tuple) else [held]:
                yield from _parts(one, seen)
