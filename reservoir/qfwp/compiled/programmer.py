"""The slow programmer, compiled: from windows to angles, and back.

Each entry of an outer product is the product of two lines, and so a quadratic in x. Its
coefficients are the *terms*: three for a scalar x. An angle depends on the terms of three products
at most, so its derivatives can ride along with the recurrence: one pass, and no memory that grows
with the window. Lanes hold eight of the light cone's angles. Plain loops over the angles, which
LLVM does not vectorise across the tanh, take five times as long.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload

from mesoq.reservoir.qfwp.architecture import Architecture
from mesoq.reservoir.qfwp.variants import Factor, next_angle
from mesoq.simulators.compiled import inlined, kernel
from mesoq.simulators.simd.elementary import row, set_row, tanh
from mesoq.simulators.simd.lanes import (
    WIDTH,
    Lanes,
    LanesType,
    aligned_zeros,
    multiply_add,
    spread,
)
from mesoq.typing import Floats, Integers

_HEADS = ("update", "new", "old")
Quadratic = tuple[Lanes, Lanes, Lanes]

_next_angle = inlined(next_angle)


@overload(math.tanh, {"forceinline": True}, strict=False)  # type: ignore[untyped-decorator]
def _tanh_of_lanes(x: Any) -> Any:
    return (lambda x: tanh(x)) if isinstance(x, LanesType) else None


class Programmer(NamedTuple):
    """One architecture's rule and index tables, and room for its lines and terms."""

    write: int
    keep: int
    qubits: int
    pairs: Integers  # (products, 3): a layer's head row, a qubit's, and their first term's place
    powers: Integers  # (1 + features, 1 + features): which term multiplies x_i x_j, with x_0 = 1
    lines: Floats  # (1 + features, head rows): the offsets, and the slopes by each feature
    terms: Floats  # (groups of eight angles, the terms of the three heads in rows of lanes)


def programmer_for(architecture: Architecture) -> Programmer:
    """A programmer whose lines and terms ``fold`` has yet to fill."""
    layer, qubit = np.nonzero(architecture.shape.cone())
    group, lane = np.divmod(np.arange(len(layer)), WIDTH)
    rule, rows = architecture.rule, architecture.layers + architecture.qubits
    affine = 1 + architecture.features
    i, j = np.triu_indices(affine)
    powers = np.zeros((affine, affine), np.uint32)
    powers[i, j] = powers[j, i] = np.arange(len(i))
    pairs = [
        (
            head * rows + layer,
            head * rows + architecture.layers + qubit,
            WIDTH * len(i) * (len(_HEADS) * group + _HEADS.index(name)) + lane,
        )
        for head, name in enumerate(rule.heads)
    ]
    groups = int(group[-1]) + 1
    return Programmer(
        int(rule.write),
        int(rule.keep),
        architecture.qubits,
        np.ascontiguousarray(np.concatenate(pairs, axis=1).T, np.uint32),
        powers,
        np.zeros((affine, architecture.head_rows)),
        aligned_zeros(groups * len(_HEADS) * len(i) * WIDTH).reshape(groups, -1),
    )


@inlined
def _parts(flat: Floats, width: int, lines: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """The encoder's weights and biases, and the heads' weights and biases."""
    shifts = (len(lines) - 1) * width
    biases = shifts + (1 + lines.shape[1]) * width
    return (
        flat[:shifts],
        flat[shifts : shifts + width],
        flat[shifts + width : biases],
        flat[biases:],
    )


@inlined
def _fold(programmer: Programmer, weights: Floats, features: int) -> None:
    _, _, width, pairs, powers, lines, grouped = programmer
    (gain, shift, heads, biases), terms = _parts(weights, width, lines), grouped.ravel()
    for k in range(lines.shape[1]):
        head = heads[k * width :]
        for f in range(features):
            offset, slope = biases[k], 0.0
            for i in range(width):
                offset += head[i] * shift[i]
                slope += head[i] * gain[i * features + f]
            lines[0, k], lines[1 + f, k] = offset, slope
    for n in range(len(pairs)):
        a, b, at = pairs[n, 0], pairs[n, 1], pairs[n, 2]
        for i in range(1 + features):
            terms[at + WIDTH * powers[i, i]] = lines[i, a] * lines[i, b]
            for j in range(i + 1, 1 + features):
                both = lines[i, a] * lines[j, b] + lines[j, a] * lines[i, b]
                terms[at + WIDTH * powers[i, j]] = both


@kernel
def fold(programmer: Programmer, weights: Floats) -> None:
    """Multiply the weights out into ``programmer.lines`` and ``programmer.terms``."""
    # Here and below, a literal 1 lets the compiler unroll the loops for a scalar series.
    if len(programmer.lines) == 2:
        _fold(programmer, weights, 1)
    else:
        _fold(programmer, weights, len(programmer.lines) - 1)


@inlined
def _to_lines(programmer: Programmer, by_terms: Floats, features: int) -> Floats:
    pairs, powers, lines = programmer.pairs, programmer.powers, programmer.lines
    by_lines = np.zeros(lines.shape)
    for n in range(len(pairs)):
        a, b, at = pairs[n, 0], pairs[n, 1], pairs[n, 2]
        for i in range(1 + features):
            last = by_terms[at + WIDTH * powers[i, features]]
            by_a, by_b = last * lines[features, b], last * lines[features, a]
            for j in range(features):
                by_term = by_terms[at + WIDTH * powers[i, j]]
                by_a, by_b = by_term * lines[j, b] + by_a, by_term * lines[j, a] + by_b
            by_lines[i, a] += by_a
            by_lines[i, b] += by_b
    return by_lines


@kernel
def to_lines(programmer: Programmer, by_terms: Floats) -> Floats:
    """Carry derivatives with respect to the flat terms back to the lines."""
    if len(programmer.lines) == 2:
        return _to_lines(programmer, by_terms, 1)
    return _to_lines(programmer, by_terms, len(programmer.lines) - 1)


@inlined
def _to_weights(
    programmer: Programmer, weights: Floats, by_lines: Floats, gradient: Floats, features: int
) -> None:
    width, lines = programmer.qubits, programmer.lines
    gain, shift, heads, _ = _parts(weights, width, lines)
    by_gain, by_shift, by_heads, by_biases = _parts(gradient, width, lines)
    gradient[: (1 + features) * width] = 0.0
    for k in range(lines.shape[1]):
        by_offset, head, by_head = by_lines[0, k], heads[k * width :], by_heads[k * width :]
        by_biases[k] = by_offset
        for i in range(width):
            through_gains = 0.0
            for f in range(features):
                through_gains += by_lines[1 + f, k] * gain[i * features + f]
                by_gain[i * features + f] += by_lines[1 + f, k] * head[i]
            by_head[i] = by_offset * shift[i] + through_gains
            by_shift[i] += by_offset * head[i]


@kernel
def to_weights(programmer: Programmer, weights: Floats, by_lines: Floats, gradient: Floats) -> None:
    """Carry derivatives with respect to the lines back to the encoder and the heads."""
    if len(programmer.lines) == 2:
        _to_weights(programmer, weights, by_lines, gradient, 1)
    else:
        _to_weights(programmer, weights, by_lines, gradient, len(programmer.lines) - 1)


@inlined
def _value(terms: Floats, first: int, x: float) -> Lanes:
    upper = multiply_add(row(terms, first + 2), x, row(terms, first + 1))
    return multiply_add(upper, x, row(terms, first))


@inlined
def _carried(old: Quadratic, keep: Lanes, direct: Lanes, x: float) -> Quadratic:
    return (
        multiply_add(old[0], keep, direct),
        multiply_add(old[1], keep, direct * x),
        multiply_add(old[2], keep, direct * (x * x)),
    )


@inlined
def _scalar_window(
    write_rule: int, keep_rule: int, terms: Floats, inputs: Floats, tangents: Floats, slopes: bool
) -> Lanes:
    """Eight angles after a window of one feature, whose nine tangents can stay in registers."""
    angle = zero = spread(0.0)
    by_update = by_new = by_old = (zero, zero, zero)
    for t in range(len(inputs)):
        x = inputs[t, 0]
        update, new, old = _value(terms, 0, x), _value(terms, 3, x), _value(terms, 6, x)
        angle, keep, on_update, on_new, on_old = _next_angle(
            write_rule, keep_rule, spread(1.0), angle, update, new, old
        )
        if write_rule == Factor.NEW.value:
            by_new = _carried(by_new, keep, on_new, x)
        by_update = _carried(by_update, keep, on_update, x)
        by_old = _carried(by_old, keep, on_old, x)
    if slopes:
        for term, slope in enumerate(by_update + by_new + by_old):
            set_row(tangents, term, slope)
    return angle


@inlined
def _window(
    write_rule: int,
    keep_rule: int,
    terms: Floats,
    monomials: Floats,
    tangents: Floats,
    slopes: bool,
) -> Lanes:
    """Eight angles after a window, given as what each term is multiplied by at each step."""
    angle, count = spread(0.0), monomials.shape[1]
    tangents[:] = 0.0
    for t in range(len(monomials)):
        update = new = old = spread(0.0)
        for k in range(count):
            update = multiply_add(row(terms, k), monomials[t, k], update)
            new = multiply_add(row(terms, count + k), monomials[t, k], new)
            old = multiply_add(row(terms, 2 * count + k), monomials[t, k], old)
        angle, keep, on_update, on_new, on_old = _next_angle(
            write_rule, keep_rule, spread(1.0), angle, update, new, old
        )
        for k in range(count * slopes):
            for at, direct in ((k, on_update), (count + k, on_new), (2 * count + k, on_old)):
                carried = multiply_add(row(tangents, at), keep, direct * monomials[t, k])
                set_row(tangents, at, carried)
    return angle


@kernel
def program(
    programmer: Programmer,
    series: Floats,
    rows: Integers,
    window: int,
    theta: Floats,
    tangents: Floats,
    slopes: bool,
) -> None:
    """For the window before each row, write its angles and, if asked, d(angle)/d(term)."""
    write, keep, _, _, powers, _, terms = programmer
    scalar = series.shape[1] == 1
    monomials = np.empty((0 if scalar else window, powers[-1, -1] + 1))
    for n in range(len(rows)):
        inputs = series[rows[n] - window : rows[n]]
        for t in range(len(monomials)):
            for i in range(len(powers)):
                for j in range(i, len(powers)):
                    left, right = inputs[t, i - 1] if i else 1.0, inputs[t, j - 1] if j else 1.0
                    monomials[t, powers[i, j]] = left * right
        for group in range(len(terms)):
            own, carried = terms[group], tangents[n, group]
            if not scalar:
                angles = _window(write, keep, own, monomials, carried, slopes)
            elif slopes:
                angles = _scalar_window(write, keep, own, inputs, carried, True)
            else:  # compiled apart, without the tangents
                angles = _scalar_window(write, keep, own, inputs, carried, False)
            set_row(theta[n], group, angles)
