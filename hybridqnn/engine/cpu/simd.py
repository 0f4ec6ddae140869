"""Explicit 64-byte vectors, and atomic operations, for Numba. LLVM maps them to whatever the processor has.

Numba's own vectoriser gives up on loops whose addresses come from tables. An argument `like` is an array whose
type sets the number of lanes: 8 for float64, 16 for float32. Indices count elements and are not checked.
"""

from __future__ import annotations

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

VECTOR_BYTES = 64


class Vector(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Vector({dtype}, {count})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.count))


def _lanes(like: Any) -> int:
    return 8 * VECTOR_BYTES // like.dtype.bitwidth


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


def _convert(context: Any, builder: Any, value: Any, given: Vector, dtype: Any) -> Any:
    if given.dtype == dtype:
        return value
    change = builder.fpext if dtype.bitwidth > given.dtype.bitwidth else builder.fptrunc
    return change(value, context.get_value_type(Vector(dtype, given.count)))


def _define(operation: Any, instruction: str) -> None:
    type_callable(operation)(lambda context: lambda a, b: a if isinstance(a, Vector) and a == b else None)
    # "contract" allows fused multiply-adds and, unlike fastmath, assumes nothing about NaN.
    lower_builtin(operation, Vector, Vector)(
        lambda context, builder, signature, args: getattr(builder, instruction)(*args, flags=("contract",))
    )


_define(operator.add, "fadd")
_define(operator.mul, "fmul")


@intrinsic
def lanes(typing: Any, like: Any) -> Any:
    return types.int64(like), lambda context, *_: context.get_constant(types.int64, _lanes(like))


@intrinsic
def item(typing: Any, array: Any, index: Any) -> Any:
    """One element, by its flat index, without the code that Numba adds for negative indices."""
    return array.dtype(array, types.int64), lambda c, builder, _, args: builder.load(
        _address(c, builder, array, *args)
    )


@intrinsic
def splat(typing: Any, value: Any, like: Any) -> Any:
    """The number in every lane."""
    result = Vector(value, _lanes(like))

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        empty = ir.Constant(context.get_value_type(result), ir.Undefined)
        first = builder.insert_element(empty, args[0], cgutils.int32_t(0))
        return builder.shuffle_vector(
            first, empty, ir.Constant(ir.VectorType(cgutils.int32_t, result.count), None)
        )

    return result(value, like), generate


@intrinsic
def cast(typing: Any, vector: Any, array: Any) -> Any:
    """The vector in the precision of the array."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _convert(context, builder, args[0], vector, array.dtype)

    return Vector(array.dtype, vector.count)(vector, array), generate


@intrinsic
def load(typing: Any, array: Any, index: Any, like: Any) -> Any:
    result = Vector(array.dtype, _lanes(like))

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _address(context, builder, array, *args[:2])
        return builder.load(builder.bitcast(pointer, context.get_value_type(result).as_pointer()), align=4)

    return result(array, types.int64, like), generate


@intrinsic
def store(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        value = _convert(context, builder, args[2], vector, array.dtype)
        pointer = _address(context, builder, array, *args[:2])
        builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=4)

    return types.void(array, types.int64, vector), generate


@intrinsic
def gather(typing: Any, array: Any, index: Any, offsets: Any) -> Any:
    """Lane l from `index + offsets[l]`. Plain loads beat the processors' gather instructions."""
    result = Vector(array.dtype, offsets.count)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        base = _address(context, builder, array, *args[:2])
        value = ir.Constant(context.get_value_type(result), ir.Undefined)
        for lane in map(cgutils.int32_t, range(result.count)):
            element = builder.load(builder.gep(base, [builder.extract_element(args[2], lane)]))
            value = builder.insert_element(value, element, lane)
        return value

    return result(array, types.int64, offsets), generate


@intrinsic
def scatter(typing: Any, array: Any, index: Any, offsets: Any, vector: Any) -> Any:
    """Lane l to `index + offsets[l]`. Where offsets repeat, the lowest lane wins."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        base = _address(context, builder, array, *args[:2])
        for lane in map(cgutils.int32_t, reversed(range(vector.count))):
            pointer = builder.gep(base, [builder.extract_element(args[2], lane)])
            builder.store(builder.extract_element(args[3], lane), pointer)

    return types.void(array, types.int64, offsets, vector), generate


def _atomic(operation: str) -> Any:
    """Changes one integer so that all threads see the changes in one order, and returns what it was."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _address(context, builder, signature.args[0], *args[:2])
        return builder.atomic_rmw(operation, pointer, args[2], "seq_cst")

    return intrinsic(
        lambda typing, array, index, value: (types.int64(array, types.int64, types.int64), generate)
    )


atomic_add, atomic_max = _atomic("add"), _atomic("max")
