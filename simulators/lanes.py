"""Eight doubles as one value inside a Numba kernel.

Numba vectorises only plain loops, and then keeps nothing in registers between them. LLVM maps this
type onto whatever vector unit the processor has. Nothing here checks bounds.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from mesoq.simulators.compiled import Floats, kernel

WIDTH = 8
Lanes: TypeAlias = Any  # exists only in compiled code
_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)


class _LanesType(types.Type):  # type: ignore[misc]
    pass


_LANES = _LanesType("mesoq.Lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


@kernel
def aligned_zeros(size: int) -> Floats:
    """An array that starts on a cache line, where a load of eight is twice as fast."""
    memory = np.zeros(size + WIDTH)
    skip = (64 - np.int64(memory.ctypes.data) % 64) % 64 // 8
    return memory[skip : skip + size]


def _spread(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == _LANES:
        return value
    first = builder.insert_element(
        _VECTOR(ir.Undefined), context.cast(builder, value, kind, types.float64), ir.IntType(32)(0)
    )
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)(None))


def _operation(build: Callable[..., Any], result: Any = _LANES) -> Any:
    """A function of up to three values, each either lanes or a number that fills them."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return build(builder, *(_spread(context, builder, *pair) for pair in pairs))

    if build.__code__.co_argcount == 2:
        return intrinsic(lambda _, a: (result(a), generate))
    if build.__code__.co_argcount == 3:
        return intrinsic(lambda _, a, b: (result(a, b), generate))
    return intrinsic(lambda _, a, b, c: (result(a, b, c), generate))


def _llvm(builder: Any, name: str, *values: Any) -> Any:
    signature = ir.FunctionType(_VECTOR, [_VECTOR] * len(values))
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{WIDTH}f64")
    return builder.call(function, values)


def _choose(comparison: str) -> Any:
    return _operation(
        lambda builder, a, b: builder.select(builder.fcmp_ordered(comparison, a, b), a, b)
    )


spread = _operation(lambda builder, a: a)
negative = _operation(lambda builder, a: builder.fneg(a))
nearest_whole = _operation(lambda builder, a: _llvm(builder, "rint", a))
multiply_add = _operation(lambda builder, a, b, c: _llvm(builder, "fmuladd", a, b, c))
larger, smaller = _choose(">"), _choose("<")


def _define(symbol: Any, name: str) -> None:
    # No "contract" flag is needed here: Numba adds the kernel's own to each operation.
    apply = _operation(lambda builder, a, b: getattr(builder, name)(a, b))
    overload(symbol, jit_options={"forceinline": True, "fastmath": {"contract"}})(
        lambda a, b: (lambda a, b: apply(a, b)) if _LANES in (a, b) else None
    )


for _name in ("add", "sub", "mul", "truediv"):
    for _prefix in ("", "i"):
        _define(getattr(operator, _prefix + _name), "f" + _name[-3:])


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    at = context.cast(builder, values[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [at]), _VECTOR.as_pointer())


def _is_flat(array: Any) -> bool:
    return bool(array.dtype == types.float64 and array.layout == "C")


@intrinsic  # type: ignore[untyped-decorator]
def load(_: Any, array: Any, at: Any) -> Any:
    """``array.flat[at : at + 8]``"""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=8, typ=_VECTOR)

    return (_LANES(array, at), generate) if _is_flat(array) else None


@intrinsic  # type: ignore[untyped-decorator]
def store(_: Any, array: Any, at: Any, value: Any) -> Any:
    """``array.flat[at : at + 8] = value``"""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vector = _spread(context, builder, values[2], signature.args[2])
        builder.store(vector, _address(context, builder, signature, values), align=8)

    return (types.void(array, at, value), generate) if _is_flat(array) else None
