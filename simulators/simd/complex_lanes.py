"""Complex arithmetic on lanes, with the real and imaginary parts apart."""

import math
from typing import TypeAlias

from mesoq.simulators.compiled import inlined
from mesoq.simulators.simd.lanes import (
    WIDTH,
    Lanes,
    aligned_zeros,
    load,
    multiply_add,
    nearest_whole,
    negative,
    spread,
    store,
)
from mesoq.typing import Floats

Complex: TypeAlias = tuple[Lanes, Lanes]

# Taylor series of cos(pi x) and sin(pi x) / x, highest power first: 2e-17 for |x| <= 1/2.
_COSINE = tuple((-1) ** k * math.pi ** (2 * k) / math.factorial(2 * k) for k in range(10, -1, -1))
_SINE = tuple(
    (-1) ** k * math.pi ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(10, -1, -1)
)


@inlined
def complex_zeros(count: int) -> Floats:
    """Room for ``count`` complex values in each lane."""
    return aligned_zeros(2 * WIDTH * count)


@inlined
def get(array: Floats, index: int) -> Complex:
    """The complex value at ``index``."""
    return load(array, 2 * WIDTH * index), load(array, 2 * WIDTH * index + WIDTH)


@inlined
def put(array: Floats, index: int, z: Complex) -> None:
    """Store ``z`` at ``index``."""
    store(array, 2 * WIDTH * index, z[0])
    store(array, 2 * WIDTH * index + WIDTH, z[1])


@inlined
def constant(z: complex) -> Complex:
    """The same number in every lane."""
    return spread(z.real), spread(z.imag)


@inlined
def conjugate(z: Complex) -> Complex:
    """The complex conjugate z*."""
    return z[0], negative(z[1])


@inlined
def minus(z: Complex) -> Complex:
    """The negative -z."""
    return negative(z[0]), negative(z[1])


@inlined
def plus(a: Complex, b: Complex) -> Complex:
    """The sum a + b."""
    return a[0] + b[0], a[1] + b[1]


@inlined
def times(a: Complex, b: Complex) -> Complex:
    """The product a b."""
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


@inlined
def add_product(total: Complex, a: Complex, b: Complex) -> Complex:
    """The sum total + a b, in four fused operations."""
    return (
        multiply_add(negative(a[1]), b[1], multiply_add(a[0], b[0], total[0])),
        multiply_add(a[1], b[0], multiply_add(a[0], b[1], total[1])),
    )


@inlined
def squared_size(z: Complex) -> Lanes:
    """The squared modulus |z|^2."""
    return z[0] * z[0] + z[1] * z[1]


@inlined
def inverse(z: Complex) -> Complex:
    """The reciprocal 1 / z."""
    scale = 1.0 / squared_size(z)
    return z[0] * scale, negative(z[1] * scale)


@inlined
def phasor(turns: Lanes) -> Complex:
    """exp(2 pi i turns), as the square of the half angle's."""
    x = turns - nearest_whole(turns)
    square = x * x
    cosine, sine = spread(_COSINE[0]), spread(_SINE[0])
    for k in range(1, len(_COSINE)):
        cosine = multiply_add(cosine, square, _COSINE[k])
        sine = multiply_add(sine, square, _SINE[k])
    half = (cosine, sine * x)
    return times(half, half)
