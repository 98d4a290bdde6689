"""What an environment's code mentions, which a short trial of it may never reach."""

import dis
import functools
import inspect
import random
import re
import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any

import numpy as np

from ..core.libraries import is_library

UNREAD = {"gymnasium", "crlbench", *sys.stdlib_module_names}
TORCH_DRAWS = re.compile(r"rand|normal$|bernoulli|multinomial|poisson|manual_seed")


@functools.lru_cache(64)
def mentions(cls: type) -> tuple[frozenset[str], frozenset[str]]:
    """The global generators and the strings that a class names, or any code that it names."""
    packages = {base.__module__.split(".")[0] for base in cls.__mro__}
    generators, strings = set(), set()
    pending: list[Any] = [cls]
    seen = set()
    while pending:
        one = pending.pop()
        if isinstance(one, str):
            strings.add(one)
        elif isinstance(one, tuple | list | frozenset | dict) and len(one) < 1000:
            pending += [part for part in one if isinstance(part, str)]
        elif isinstance(one, staticmethod | classmethod | property):
            pending.append(one.fget if isinstance(one, property) else one.__func__)
        elif kind := _generator(one):
            generators.add(kind)
        elif (inspect.isclass(one) or inspect.isfunction(one)) and one not in seen:
            seen.add(one)
            if not _is_worth_reading(one.__module__ or "", packages):
                continue
            if inspect.isclass(one):
                pending += [*one.__bases__, *vars(one).values()]
            else:
                pending += [*_named(one.__code__, one.__globals__), inspect.unwrap(one)]
    return frozenset(generators), frozenset(strings)


def _is_worth_reading(module: str, packages: set[str]) -> bool:
    """The environment's own packages, and the user's code."""
    package, file = module.split(".")[0], getattr(sys.modules.get(module), "__file__", None)
    return package not in UNREAD and (package in packages or not file or not is_library(file))


def _named(code: CodeType, names: dict[str, Any]) -> Iterator[Any]:
    """Its constants and globals, with a name such as np.random.normal followed to its end."""
    value = None
    for instruction in dis.get_instructions(code):
        if instruction.opname == "LOAD_GLOBAL":
            value = names.get(instruction.argval)
        elif instruction.opname in ("LOAD_ATTR", "LOAD_METHOD") and inspect.ismodule(value):
            value = vars(value).get(instruction.argval)
        else:
            value = None
        yield value
    for constant in code.co_consts:
        yield from _named(constant, names) if isinstance(constant, CodeType) else [constant]


def _generator(value: Any) -> str | None:
    """The global generator that this function draws from or seeds, if any."""
    if not inspect.isroutine(value):
        return None
    owner = getattr(value, "__self__", None)
    if owner is vars(random)["_inst"]:
        return "python"
    if owner is vars(np.random.mtrand)["_rand"] or value is np.random.seed:
        return "numpy"
    in_torch = (getattr(value, "__module__", None) or "").split(".")[0] == "torch"
    return "torch" if in_torch and TORCH_DRAWS.match(value.__name__) else None
