"""Portable vectors of float32 for numba.

LLVM splits a vector of any length over the registers that the processor has, so a
sum over 256 hidden units stays in registers, and installing needs no compiler.
Offsets count elements from the start of a contiguous array and are not checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 16
ONE = (0,)  # the width of a vector of LANES numbers
FLOAT, INT = ir.FloatType(), ir.IntType(32)


class Vector(types.Type):
    def __init__(self, length: int) -> None:
        self.length = length
        super().__init__(f"Vector({length})")


@register_model(Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(FLOAT, vector.length))


def _address(context: Any, builder: Any, signature: Any, args: Any, pointee: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    offset = context.cast(builder, args[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [offset]), pointee.as_pointer())


def _pick(builder: Any, vector: Any, lanes: list[int]) -> Any:
    indices = ir.Constant(ir.VectorType(INT, len(lanes)), lanes)
    return builder.shuffle_vector(vector, vector, indices)


def _as_vector(context: Any, builder: Any, value: Any, kind: Any, length: int) -> Any:
    if isinstance(kind, Vector):
        return value
    scalar = context.cast(builder, value, kind, types.float32)
    single = builder.insert_element(ir.Constant(ir.VectorType(FLOAT, 1), None), scalar, INT(0))
    return _pick(builder, single, [0] * length)


def _call(builder: Any, name: str, *args: Any) -> Any:
    kind = args[0].type
    signature = ir.FunctionType(kind, [kind] * len(args))
    full_name = f"llvm.{name}.v{kind.count}f32"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, full_name), args)


def _elementwise(kinds: tuple[Any, ...], emit: Callable[..., Any]) -> Any:
    """Type and build an operation on vectors, repeating any scalar across the lanes."""
    result = next(kind for kind in kinds if isinstance(kind, Vector))

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(args, signature.args, strict=True)
        return emit(builder, *(_as_vector(context, builder, *p, result.length) for p in pairs))

    return result(*kinds), build


@intrinsic
def zeros(_: Any, width: Any) -> Any:
    """LANES zeros for each item of the tuple `width`, whose length is known when compiling."""
    result = Vector(LANES * len(width))
    return result(width), lambda context, *_: ir.Constant(context.get_value_type(result), None)


@intrinsic
def load(_: Any, array: Any, offset: Any, width: Any) -> Any:
    result = Vector(LANES * len(width))

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = context.get_value_type(result)
        return builder.load(_address(context, builder, signature, args, kind), align=4, typ=kind)

    return result(array, offset, width), build


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args, args[2].type), align=4)

    return types.none(array, offset, vector), build


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c."""
    return _elementwise((a, b, c), lambda builder, *args: _call(builder, "fmuladd", *args))


@intrinsic
def sqrt(_: Any, a: Any) -> Any:
    return _elementwise((a,), lambda builder, x: _call(builder, "sqrt", x))


@intrinsic
def absolute(_: Any, a: Any) -> Any:
    return _elementwise((a,), lambda builder, x: _call(builder, "fabs", x))


@intrinsic
def keep_above(_: Any, value: Any, test: Any, limit: Any) -> Any:
    """`value`, zeroed where `test` is at most `limit`. NaN passes, so divergence shows."""

    def emit(builder: Any, value: Any, test: Any, limit: Any) -> Any:
        above = builder.fcmp_unordered(">", test, limit)
        return builder.select(above, value, ir.Constant(value.type, None))

    return _elementwise((value, test, limit), emit)


@intrinsic
def positive_bits(_: Any, vector: Any) -> Any:
    """An integer with bit i set where lane i is positive or NaN; at most 64 lanes."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        positive = builder.fcmp_unordered(">", args[0], ir.Constant(args[0].type, None))
        return builder.zext(builder.bitcast(positive, ir.IntType(vector.length)), ir.IntType(64))

    return types.int64(vector), build


@intrinsic
def dot(_: Any, a: Any, b: Any) -> Any:
    """The inner product, summed in an order that is the same on every processor."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def parts(start: int) -> list[Any]:
            return [_pick(builder, x, list(range(start, start + 2 * LANES))) for x in args]

        total = builder.fmul(*parts(0))
        for start in range(2 * LANES, a.length, 2 * LANES):
            total = _call(builder, "fmuladd", *parts(start), total)
        while half := total.type.count // 2:
            low, high = list(range(half)), list(range(half, 2 * half))
            total = builder.fadd(_pick(builder, total, low), _pick(builder, total, high))
        return builder.extract_element(total, INT(0))

    return types.float32(a, b), build


def _define(function: Callable[[Any, Any], Any], instruction: str) -> None:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        return _elementwise((a, b), lambda builder, x, y: getattr(builder, instruction)(x, y))

    def select(a, b):  # type: ignore[no-untyped-def]  # numba wants the lambda's exact signature
        return (lambda a, b: apply(a, b)) if Vector in (type(a), type(b)) else None

    overload(function)(select)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
