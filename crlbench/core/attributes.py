"""Setting a task's `attributes` on an environment, along with what it works out from them.

CartPole's constructor has `self.total_mass = self.masspole + self.masscart`. To set `masspole`
alone would give physics that nobody asked for, so such lines are found and run again.
"""

import ast
import contextlib
import copy
import functools
import inspect
import numbers
import sys
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .errors import UsageError, unknown

REPLACED = "_crlbench_replaced"  # on an environment, the values that it had before


def layers(env: Any) -> list[Any]:
    """The environment and its wrappers, from the inside out."""
    return [env] if env is env.unwrapped else [*layers(env.env), env]


def members(env: Any) -> list[Any]:
    """The single environments inside a vector environment that is made of such."""
    return list(getattr(env.unwrapped, "envs", ())) if hasattr(env, "num_envs") else []


def set_attributes(env: Any, attributes: Mapping[str, Any]) -> None:
    for one in (members(env) or [env]) if attributes else ():
        replaced = vars(one.unwrapped).setdefault(REPLACED, [])
        given = {path: _like(path, *pair) for path, *pair in _paths(one, attributes)}
        for path, value in (given | _derived(one.unwrapped, given)).items():
            owner, name = _owner(one, path)
            replaced.append((path, copy.deepcopy(getattr(owner, name))))
            setattr(owner, name, value)


def restore_attributes(env: Any) -> None:
    for one in members(env) or [env]:
        for path, value in vars(one.unwrapped).pop(REPLACED, ()):
            setattr(*_owner(one, path), value)


def overwritten(env: Any, attributes: Mapping[str, Any]) -> list[str]:
    """The attributes that no longer have the values that they were given."""
    found = (found for one in members(env) or [env] for found in _paths(one, attributes))
    return [path for path, now, value in found if not np.array_equal(now, _like(path, now, value))]


def _owner(env: Any, path: str) -> tuple[Any, str]:
    """The object that holds a name such as "gravity" or "model.opt.gravity", and its last part."""
    holders = layers(env)
    for name in path.split("."):
        owner = next((holder for holder in holders if hasattr(holder, name)), None)
        if owner is None:
            raise unknown("attribute", name, (key for key in dir(holders[0]) if key[0] != "_"))
        holders = [getattr(owner, name)]
    return owner, name


def _paths(env: Any, given: Mapping[str, Any], above: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Each attribute, its present value and its new one. TOML reads a dotted key as tables."""
    for name, value in given.items():
        now = getattr(*_owner(env, above + name))
        if isinstance(value, dict) and not (now is None or isinstance(now, Mapping)):
            yield from _paths(env, value, f"{above}{name}.")
        else:
            yield above + name, now, value


def _like(path: str, now: Any, value: Any) -> Any:
    """A copy of `value`, in the type that the attribute has."""
    if isinstance(now, np.ndarray):
        array = np.array(value)
        if array.shape == now.shape and array.dtype.kind in "biuf":
            return array.astype(now.dtype) if now.dtype.kind == "f" else array
    elif isinstance(now, tuple) and isinstance(value, list):
        return tuple(copy.deepcopy(value))
    elif now is None or any(
        isinstance(now, kind) and isinstance(value, kind)
        for kind in (numbers.Real | np.bool_, str, list, Mapping)
    ):
        return copy.deepcopy(value)
    raise UsageError(f"The attribute {path} is {now!r:.60}, so it cannot be {value!r:.60}.")


@dataclass(frozen=True)
class _Line:
    """An assignment in a constructor. Names are written as "self.mass", or "mass" for a local."""

    target: str
    reads: frozenset[str]
    expression: ast.expr
    module: str


def _derived(env: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    """The new values of the attributes that the constructor works out from the given ones."""
    cls: type = type(env)
    lines = _constructor(cls)
    causes = {f"self.{name}": name for name in given}
    # After `self.mass = mass`, either name may be used for it.
    aliases = {
        line.expression.id: line.target[5:]
        for line in lines
        if isinstance(line.expression, ast.Name) and line.target.startswith("self.")
    }
    causes |= {local: name for local, name in aliases.items() if name in given}
    derived: dict[str, Any] = {}

    def evaluate(line: _Line, changes: Mapping[str, Any]) -> Any:
        this = object.__new__(type(env))
        vars(this).update(vars(env) | dict(changes))
        names = {local: getattr(this, name, None) for local, name in aliases.items()}
        code = compile(ast.Expression(line.expression), "<constructor>", "eval")
        return eval(code, vars(sys.modules[line.module]) | names | {"self": this})

    for line in lines:
        if line.target in causes or not (read := line.reads & causes.keys()):
            continue
        cause = causes[line.target] = causes[min(read)]
        name = line.target.removeprefix("self.")
        # All tasks have the same spaces, so those stay as they are.
        if name == line.target or name.endswith("_space") or not hasattr(env, name):
            continue
        with contextlib.suppress(Exception):  # such as for a local variable of the constructor
            if np.array_equal(evaluate(line, {}), getattr(env, name)):
                derived[name] = evaluate(line, {**given, **derived})
        if name not in derived:
            raise UsageError(
                f"It works out {name} from {cause} when it is built. "
                f"Give {name} in attributes too, or give {cause} in kwargs."
            )
    return derived


@functools.cache
def _constructor(cls: type) -> list[_Line]:
    """The assignments that building makes, but for those of state, which reset or step change."""
    methods: dict[str, list[tuple[ast.AST, str]]] = {}
    for owner in cls.__mro__[::-1]:
        for name, method in vars(owner).items():
            if inspect.isfunction(method):
                with contextlib.suppress(OSError, SyntaxError):  # it may have no source
                    tree = ast.parse(textwrap.dedent(inspect.getsource(method)))
                    methods.setdefault(name, []).append((tree, method.__module__))

    def lines(method: str, seen: set[str]) -> Iterator[_Line]:
        if method in seen:
            return
        seen.add(method)
        for tree, module in methods.get(method, ()):
            nodes = (node for node in ast.walk(tree) if hasattr(node, "lineno"))
            for node in sorted(nodes, key=lambda node: node.lineno):
                if isinstance(node, ast.Call):
                    yield from lines(ast.unparse(node.func).removeprefix("self."), seen)
                elif isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign) and node.value:
                    for target, value in _pairs(node, node.value):
                        names = (
                            n for n in ast.walk(value) if isinstance(n, ast.Name | ast.Attribute)
                        )
                        reads = frozenset(map(ast.unparse, names))
                        yield _Line(ast.unparse(target), reads, value, module)

    state = {line.target for method in ("reset", "step") for line in lines(method, set())}
    state = {name for name in state if name.startswith("self.")}
    return [line for line in lines("__init__", {"reset"}) if line.target not in state]


def _pairs(node: Any, value: ast.expr) -> Iterator[tuple[ast.expr, ast.expr]]:
    """Each target of an assignment with its value, as in `self.a, self.b = a, b`."""
    for target in getattr(node, "targets", None) or [node.target]:
        if not isinstance(target, ast.Tuple):
            yield target, value
        elif isinstance(value, ast.Tuple) and len(value.elts) == len(target.elts):
            yield from zip(target.elts, value.elts, strict=True)
        else:
            yield from ((part, value) for part in target.elts)
