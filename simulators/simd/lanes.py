"""Eight doubles as one value in Numba kernels, so that a recurrence runs on eight cases at once.

LLVM's own vectoriser gives up on short nested loops. It maps this type to whatever vector
registers the processor has. ``+ - * /`` work between lanes, and between lanes and floats.
Nothing here checks bounds.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from mesoq.simulators.compiled import inlined
from mesoq.typing import Floats

WIDTH = 8
Lanes: TypeAlias = Any


class LanesType(types.Type):  # type: ignore[misc]
    """Numba's name for the value."""


_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_lanes = LanesType("Lanes")
register_model(LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _as_vector(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == _lanes:
        return value
    index = ir.IntType(32)
    scalar = context.cast(builder, value, kind, types.float64)
    first = builder.insert_element(_VECTOR(ir.Undefined), scalar, index(0))
    return builder.shuffle_vector(first, first, ir.VectorType(index, WIDTH)([0] * WIDTH))


def _lowering(emit: Callable[..., Any]) -> Callable[..., Any]:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_as_vector(context, builder, *pair) for pair in pairs))

    return lower


def _llvm(name: str) -> Callable[..., Any]:
    def emit(builder: Any, *vectors: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR] * len(vectors))
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{WIDTH}f64")
        return builder.call(function, vectors)

    return emit


def _unary(emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda _, a: (_lanes(a), _lowering(emit)))


def _binary(emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda _, a, b: (_lanes(a, b), _lowering(emit)))


spread = _unary(lambda builder, a: a)
negative = _unary(lambda builder, a: builder.fneg(a))
nearest_whole = _unary(_llvm("rint"))
larger = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
smaller = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
multiply_add = intrinsic(lambda _, a, b, c: (_lanes(a, b, c), _lowering(_llvm("fmuladd"))))


def _window(start: int) -> Any:
    order = ir.VectorType(ir.IntType(32), WIDTH)(list(range(start, start + WIDTH)))
    return _binary(lambda builder, a, b: builder.shuffle_vector(a, b, order))


# Each lane's neighbour: left_of(before, x) and right_of(x, after), across the edge of x.
left_of, right_of = _window(WIDTH - 1), _window(1)


def _define(operation: Callable[..., Any], instruction: str) -> None:
    apply = _binary(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))
    overload(operation, jit_options={"forceinline": True})(
        lambda a, b: (lambda a, b: apply(a, b)) if _lanes in (a, b) else None
    )


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    return builder.bitcast(builder.gep(array.data, [values[1]]), _VECTOR.as_pointer())


def _load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.load(_address(context, builder, signature, values), align=8)


def _store(context: Any, builder: Any, signature: Any, values: Any) -> None:
    builder.store(values[2], _address(context, builder, signature, values), align=8)


def _gather(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    at, stride = values[1:]
    wrap = builder.sub(array.nitems, at.type(1))
    vector = _VECTOR(ir.Undefined)
    for lane in range(WIDTH):
        element = builder.load(builder.gep(array.data, [builder.and_(at, wrap)]))
        vector = builder.insert_element(vector, element, ir.IntType(32)(lane))
        at = builder.add(at, stride)
    return vector


# gather(ring, at, stride) reads every stride-th element of a ring whose size is a power of two.
gather = intrinsic(lambda _, ring, at, stride: (_lanes(ring, types.intp, types.intp), _gather))
# load(array, at) and store(array, at, lanes) reach array.flat[at : at + WIDTH] of a C array.
load = intrinsic(lambda _, array, at: (_lanes(array, types.intp), _load))
store = intrinsic(lambda _, array, at, value: (types.none(array, types.intp, _lanes), _store))


@inlined
def aligned_zeros(count: int) -> Floats:
    """Zeros that start on a cache line; a load that straddles two costs double."""
    padded = np.zeros(count + WIDTH)
    start = (-np.int64(padded.ctypes.data) // 8) % WIDTH
    return padded[start : start + count]
