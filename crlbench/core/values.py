"""Hashing a user's classes as they are in memory, and carrying that state to another process.

A notebook's class has no file, and a sweep may set a class attribute or a global before each call.
"""

import bisect
import contextlib
import dis
import hashlib
import importlib
import os
import pickle
import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import cloudpickle
import numpy as np

from .files import digest
from .libraries import is_users

SCALARS = type(None), bool, int, float, complex, str, bytes
# What Python itself keeps in a class, and what only describes it.
BOOKKEEPING = {
    "__annotate_func__", "__annotations__", "__annotations_cache__", "__dataclass_fields__",
    "__dict__", "__doc__", "__firstlineno__", "__module__", "__slotnames__",
    "__static_attributes__", "__weakref__", "_abc_impl",
}  # fmt: skip
Slot = tuple[Any, str]  # a class or a module's globals, and a name there


class Values:
    """Every class attribute and global of a user's that these objects can reach, with its hash."""

    def __init__(self, roots: Iterable[Any] = ()) -> None:
        self.slots: dict[str, Slot] = {}
        self.hashes: dict[str, str] = {}
        self.modules: set[str] = set()
        self.edited: list[str] = []  # those to send
        self.sent: list[tuple[str, str, str, str, bytes]] = []
        self._known: dict[int, tuple[Any, str]] = {}
        self._waiting: list[str] = []
        self.roots = list(roots)
        self.hash = self.of(self.roots)
        while self._waiting:
            name = self._waiting.pop(0)
            self.hashes[name] = self.of(self.value(name))
        self._known.clear()

    def value(self, name: str) -> Any:
        owner, key = self.slots[name]
        return (owner if isinstance(owner, dict) else vars(owner)).get(key)

    def of(self, x: Any) -> str:
        if type(x) in SCALARS:
            return digest(repr(x))
        if id(x) not in self._known:
            self._known[id(x)] = x, "a cycle"
            self._known[id(x)] = x, digest(type(x).__name__, self._parts(x))
        return self._known[id(x)][1]

    def _parts(self, x: Any) -> Any:
        if isinstance(x, ModuleType):
            return self._module(x)
        if isinstance(x, type):
            return self._class(x)
        if isinstance(x, FunctionType):
            return self._function(x)
        if isinstance(x, CodeType):
            return self._code(x)
        if isinstance(x, set | frozenset):
            return sorted(map(self.of, x))
        if type(x) in (list, tuple, dict, MappingProxyType):
            return [self.of(one) for one in (x if type(x) in (list, tuple) else x.items())]
        if (torch := sys.modules.get("torch")) and torch.is_tensor(x):
            return str(x.dtype), self.of(x.detach().cpu().double().numpy())
        if isinstance(x, np.ndarray) and not x.dtype.hasobject:
            return str(x.dtype), x.shape, hashlib.sha256(x.tobytes()).hexdigest()
        if isinstance(x, property):
            return self.of([x.fget, x.fset])
        for inner in "__wrapped__", "py_func":  # a static method, a cache, or numba's function
            if isinstance(x, staticmethod | classmethod) or inner in getattr(x, "__dict__", ()):
                return self.of(getattr(x, inner))
        with contextlib.suppress(Exception):
            reduced = "environ" if x is os.environ else x.__reduce_ex__(4)
            if isinstance(reduced, str):
                return reduced
            items = [list(one or ()) for one in reduced[3:5]]
            return self.of([reduced[:3], items])
        return self.of(getattr(x, "__dict__", None))  # a file or a lock has no value to compare

    def _note(self, prefix: str, owner: Any, keys: Iterable[str]) -> None:
        for key in keys:
            name = f"{prefix}.{key}"
            while name in self.slots and self.slots[name][0] is not owner:  # a second of that name
                name += "'"
            if name not in self.slots:
                self.slots[name] = owner, key
                self._waiting.append(name)

    def _module(self, module: ModuleType) -> str:
        if is_users(name := module.__name__) and name != "__main__":
            self.modules.add(name)
            self._note(name, vars(module), [x for x in vars(module) if not x.startswith("__")])
        return name

    def _class(self, cls: type) -> Any:
        made_by_exec = cls.__module__ == "builtins" and "__module__" in vars(cls)
        if not (is_users(cls.__module__) or made_by_exec):
            return cls.__module__.partition(".")[0], cls.__qualname__
        self.modules.add(cls.__module__)
        keys = sorted(vars(cls).keys() - BOOKKEEPING)
        self._note(cls.__qualname__, cls, keys)
        return cls.__qualname__, keys, self.of(cls.__bases__)

    def _function(self, function: FunctionType) -> Any:
        cells = []
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # it is empty
                cells.append(cell.cell_contents)
        space = function.__globals__
        if not is_users(module := space.get("__name__")):
            wrapped = getattr(
                function, "__wrapped__", cells if "<" in function.__qualname__ else ()
            )
            return function.__qualname__, self.of(wrapped)
        self.modules.add(str(module))
        used = list(_instructions(function.__code__, nested=True))
        reads = [one.argval for one in used if one.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
        self._note(str(module), space, [name for name in reads if name in space])
        for one in used:  # a module that it imports as it runs may be loaded already
            if one.opname in ("IMPORT_NAME", "LOAD_CONST") and isinstance(one.argval, str):
                self.of(sys.modules.get(one.argval))
        return self.of([function.__code__, function.__defaults__, function.__kwdefaults__, cells])

    def _code(self, code: CodeType) -> Any:
        """Its instructions, without what depends on its layout or its docstring."""
        used = list(_instructions(code))
        offsets = [one.offset for one in used]

        def argument(one: dis.Instruction) -> Any:
            if one.opcode in dis.hasconst:
                return self.of(code.co_consts[one.arg or 0])
            jumps = one.opcode in dis.hasjrel
            return bisect.bisect_left(offsets, one.argval) if jumps else repr(one.argval)

        handlers = getattr(dis.Bytecode(code), "exception_entries", ())
        spans = [[bisect.bisect_left(offsets, offset) for offset in one[:3]] for one in handlers]
        return code.co_varnames, [(one.opname, argument(one)) for one in used], spans

    # Another process imports her modules afresh, so it is sent what she may have set in them.

    def __reduce__(self) -> Any:
        sent = list(self.sent)
        for name in self.edited:
            owner, key = self.slots[name]
            is_class = isinstance(owner, type)
            module = owner.__module__ if is_class else owner.get("__name__")
            path = owner.__qualname__ if is_class else ""
            # A class that cannot be imported by its name is pickled whole.
            found = _at(module, path)
            if module != "__main__" and (found is owner if is_class else found is not None):
                # A writer or a progress bar cannot be sent, and each process keeps its own.
                with contextlib.suppress(Exception):
                    pickle.loads(content := cloudpickle.dumps(value := self.value(name)))
                    sent.append((module, path, key, Values([value]).hash, content))
        return Values, (), {"sent": sent}

    def restore(self) -> None:
        for module, path, key, wanted, content in self.sent:
            importlib.import_module(module)
            owner = _at(module, path)
            if Values([vars(owner).get(key)]).hash != wanted:
                setattr(owner, key, pickle.loads(content))


def _at(module: str, path: str) -> Any:
    found: Any = sys.modules.get(module)
    for part in filter(None, path.split(".")):
        found = getattr(found, part, None)
    return found


def _instructions(code: CodeType, nested: bool = False) -> Iterator[dis.Instruction]:
    yield from (x for x in dis.get_instructions(code) if x.opname not in ("NOP", "EXTENDED_ARG"))
    for constant in code.co_consts if nested else ():
        if isinstance(constant, CodeType):
            yield from _instructions(constant, nested)
