"""Rows of lanes, and their tanh, sine and cosine to a few units in the last place."""

import math
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from mesoq.simulators.compiled import inlined
from mesoq.simulators.simd.lanes import (
    WIDTH,
    Lanes,
    larger,
    load,
    multiply_add,
    nearest_whole,
    negative,
    smaller,
    spread,
    store,
)
from mesoq.typing import Floats

# Taylor coefficients in r^2, highest first.
_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(10, -1, -1))
_COSINE = tuple((-1) ** k / math.factorial(2 * k) for k in range(10, -1, -1))
# Pade: exp(2r) = (E + r O) / (E - r O), with an error of 1e-19 for |r| < ln(2) / 4.
_EVEN = (1.0, 210.0, 4725.0, 10395.0)
_ODD = (21.0, 1260.0, 10395.0)
# Three parts of pi. The first two are short, so that their whole multiples are exact.
_PI = (3.1415926218032837, 3.1786509424591713e-08, 1.2246467991473532e-16)
_LARGEST_REDUCED = 1e7


@inlined
def row(array: Floats, index: int) -> Lanes:
    """Row ``index`` of an array whose rows are one lane value each."""
    return load(array, WIDTH * index)


@inlined
def set_row(array: Floats, index: int, value: Lanes) -> None:
    """Store ``value`` as row ``index``."""
    store(array, WIDTH * index, value)


@inlined
def add_to_row(array: Floats, index: int, value: Lanes) -> None:
    """Add ``value`` to row ``index``."""
    set_row(array, index, row(array, index) + value)


@intrinsic  # type: ignore[untyped-decorator]
def total(_: Any, lanes: Any) -> Any:
    """The sum over the lanes, as one float."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value, index = values[0], ir.IntType(32)
        for shift in (4, 2, 1):
            order = ir.VectorType(index, WIDTH)([lane ^ shift for lane in range(WIDTH)])
            value = builder.fadd(value, builder.shuffle_vector(value, value, order))
        return builder.extract_element(value, index(0))

    return types.float64(lanes), generate


@intrinsic  # type: ignore[untyped-decorator]
def _power_of_two(_: Any, whole: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        doubles, bits = values[0].type, ir.VectorType(ir.IntType(64), WIDTH)
        # Adding 2^52 leaves the biased exponent in the lowest bits.
        biased = builder.bitcast(builder.fadd(values[0], doubles([2.0**52 + 1023] * WIDTH)), bits)
        return builder.bitcast(builder.shl(biased, bits([52] * WIDTH)), doubles)

    return whole(whole), generate


@inlined
def _magnitude(x: Lanes) -> Lanes:
    return larger(x, negative(x))


@inlined
def _polynomial(coefficients: tuple[float, ...], x: Lanes) -> Lanes:
    value = spread(coefficients[0])
    for k in range(1, len(coefficients)):
        value = multiply_add(value, x, coefficients[k])
    return value


@inlined
def tanh(x: Lanes) -> Lanes:
    """With x = n ln(2) / 2 + r, tanh x = (2^n exp(2r) - 1) / (2^n exp(2r) + 1)."""
    x = larger(smaller(x, spread(20.0)), spread(-20.0))
    n = nearest_whole(x * (2 / math.log(2.0)))
    r = multiply_add(n, -math.log(2.0) / 2, x)
    even, odd = _polynomial(_EVEN, r * r), r * _polynomial(_ODD, r * r)
    below, above = _power_of_two(n) - 1.0, _power_of_two(n) + 1.0
    return multiply_add(below, even, above * odd) / multiply_add(above, even, below * odd)


@inlined
def cos_sin(angles: Floats, index: int, out: Floats, first: int) -> None:
    """Write the cosines of one row of ``angles`` to a row of ``out``, and the sines to the next.

    In radians, so that a large angle keeps all its digits.
    """
    x = row(angles, index)
    if total(_magnitude(x)) < _LARGEST_REDUCED:
        n = nearest_whole(x * (1 / math.pi))
        r = x - n * _PI[0] - n * _PI[1] - n * _PI[2]
        sign = 1.0 - 2.0 * _magnitude(n - 2.0 * nearest_whole(n * 0.5))
        set_row(out, first, sign * _polynomial(_COSINE, r * r))
        set_row(out, first + 1, sign * r * _polynomial(_SINE, r * r))
    else:
        for lane in range(WIDTH):
            out[WIDTH * first + lane] = math.cos(angles[WIDTH * index + lane])
            out[WIDTH * (first + 1) + lane] = math.sin(angles[WIDTH * index + lane])
