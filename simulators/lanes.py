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

from mesoq.simulators.compiled import Floats

WIDTH = 8
Lanes: TypeAlias = Any  # exists only in compiled code
_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_BITS = ir.VectorType(ir.IntType(64), WIDTH)


class _LanesType(types.Type):  # type: ignore[misc]
    pass


_LANES = _LanesType("mesoq.Lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def aligned_zeros(*shape: int) -> Floats:
    """An array that starts on a cache line, where a load of eight is twice as fast."""
    size = int(np.prod(shape))
    memory = np.zeros(size + WIDTH)
    skip = -memory.ctypes.data % 64 // 8
    return memory[skip : skip + size].reshape(shape)


def _spread(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == _LANES:
        return value
    first = builder.insert_element(
        _VECTOR(ir.Undefined), context.cast(builder, value, kind, types.float64), ir.IntType(32)(0)
    )
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)(None))


def _operation(build: Callable[..., Any], result: Any = _LANES) -> Any:
    """A function of one or two values, each either lanes or a number that fills them."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return build(builder, *(_spread(context, builder, *pair) for pair in pairs))

    if build.__code__.co_argcount == 2:
        return intrinsic(lambda _, a: (result(a), generate))
    return intrinsic(lambda _, a, b: (result(a, b), generate))


def _llvm(builder: Any, name: str, *values: Any) -> Any:
    signature = ir.FunctionType(_VECTOR, [_VECTOR] * len(values))
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{WIDTH}f64")
    return builder.call(function, values)


def _total(builder: Any, a: Any) -> Any:
    for shift in (4, 2, 1):
        order = ir.VectorType(ir.IntType(32), WIDTH)([lane ^ shift for lane in range(WIDTH)])
        a = builder.fadd(a, builder.shuffle_vector(a, a, order))
    return builder.extract_element(a, ir.IntType(32)(0))


def _power_of_two(builder: Any, n: Any) -> Any:
    # Adding 2^52 leaves the biased exponent in the lowest bits.
    biased = builder.bitcast(builder.fadd(n, _VECTOR([2.0**52 + 1023] * WIDTH)), _BITS)
    return builder.bitcast(builder.shl(biased, _BITS([52] * WIDTH)), _VECTOR)


fill = _operation(lambda builder, a: a)
total = _operation(_total, types.float64)
power_of_two = _operation(_power_of_two)  # of a whole number between -1022 and 1023
nearest = _operation(lambda builder, a: _llvm(builder, "rint", a))
magnitude = _operation(lambda builder, a: _llvm(builder, "fabs", a))
with_sign = _operation(lambda builder, a, b: _llvm(builder, "copysign", a, b))
at_most = _operation(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), b, a))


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
    row = context.cast(builder, values[1], signature.args[1], types.intp)
    return builder.gep(builder.bitcast(data, _VECTOR.as_pointer()), [row])


def _holds_rows(array: Any) -> bool:
    return bool(array.dtype == types.float64 and array.layout == "C")


@intrinsic  # type: ignore[untyped-decorator]
def load(_: Any, array: Any, row: Any) -> Any:
    """``array.reshape(-1, 8)[row]``"""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=8, typ=_VECTOR)

    return (_LANES(array, row), generate) if _holds_rows(array) else None


@intrinsic  # type: ignore[untyped-decorator]
def store(_: Any, array: Any, row: Any, value: Any) -> Any:
    """``array.reshape(-1, 8)[row] = value``"""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vector = _spread(context, builder, values[2], signature.args[2])
        builder.store(vector, _address(context, builder, signature, values), align=8)

    return (types.void(array, row, value), generate) if _holds_rows(array) else None
