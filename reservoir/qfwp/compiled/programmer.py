"""The slow programmer, compiled: from windows to angles, and back.

Each entry of an outer product is the product of two lines, and so a quadratic in x. Its
coefficients are the *terms*: three for a scalar x. An angle depends on the terms of three products
at most, so its derivatives are carried forwards, like the angle itself. What an input does to an
angle, with its costly tanh, is worked out first, and once for all windows that overlap. Lanes hold
eight of the light cone's angles, since LLVM does not vectorise a tanh.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload

from mesoq.reservoir.qfwp.architecture import Architecture
from mesoq.reservoir.qfwp.variants import Factor, step_of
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
# The rows of lanes that a step takes. From _DIRECT on lie its derivatives by the three heads.
_WRITTEN, _KEEP, _GAIN, _SHIFT, _DIRECT, _STEP = 0, 1, 2, 3, 4, 7
_MOST_SHARING = 64  # how much longer than a window a stretch of shared steps may be

_step_of = inlined(step_of)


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
    monomials: Floats  # (inputs, terms of a head): the x_i x_j of each input in hand
    steps: Floats  # _STEP rows of lanes for each of those inputs


def programmer_for(architecture: Architecture, window: int) -> Programmer:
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
        np.zeros((window + _MOST_SHARING, len(i))),
        aligned_zeros((window + _MOST_SHARING) * _STEP * WIDTH),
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
    _, _, width, pairs, powers, lines, grouped, _, _ = programmer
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
def _fill_monomials(powers: Integers, inputs: Floats, monomials: Floats, features: int) -> None:
    for t in range(len(inputs)):
        for i in range(1 + features):
            for j in range(i, 1 + features):
                left, right = inputs[t, i - 1] if i else 1.0, inputs[t, j - 1] if j else 1.0
                monomials[t, powers[i, j]] = left * right


@inlined
def _fill_steps(programmer: Programmer, group: int, length: int, count: int, alone: bool) -> Lanes:
    """What each of the first inputs does to eight angles, whose heads have ``count`` terms.

    If they are one window ``alone``, this also does the work of ``_last_angles``.
    """
    write, keep, _, _, _, _, all_terms, monomials, steps = programmer
    terms, angle = all_terms[group], spread(0.0)
    for t in range(length):
        update, new, old = row(terms, 0), row(terms, count), row(terms, 2 * count)
        for k in range(1, count):
            update = multiply_add(row(terms, k), monomials[t, k], update)
            new = multiply_add(row(terms, count + k), monomials[t, k], new)
            old = multiply_add(row(terms, 2 * count + k), monomials[t, k], old)
        written, kept, by_update, by_new, gain, shift = _step_of(
            write, keep, spread(1.0), update, new, old
        )
        at = _STEP * t
        set_row(steps, at + _KEEP, kept)
        set_row(steps, at + _DIRECT, by_update)
        set_row(steps, at + _DIRECT + 1, by_new)
        if alone:
            set_row(steps, at + _DIRECT + 2, multiply_add(angle, gain, shift))
            angle = multiply_add(angle, kept, written)
        else:
            set_row(steps, at + _WRITTEN, written)
            set_row(steps, at + _GAIN, gain)
            set_row(steps, at + _SHIFT, shift)
    return angle


@inlined
def _last_angles(steps: Floats, first: int, stop: int, slopes: bool) -> Lanes:
    """The recurrence over one window. On its way it can note each step's derivative by M_old."""
    angle = spread(0.0)
    for at in range(_STEP * first, _STEP * stop, _STEP):
        if slopes:
            by_old = multiply_add(angle, row(steps, at + _GAIN), row(steps, at + _SHIFT))
            set_row(steps, at + _DIRECT + 2, by_old)
        angle = multiply_add(angle, row(steps, at + _KEEP), row(steps, at + _WRITTEN))
    return angle


@inlined
def _carry(
    steps: Floats, monomials: Floats, head: int, first: int, stop: int, tangents: Floats
) -> None:
    """The last angles' derivatives by one head's terms, three at a time in registers."""
    count = monomials.shape[1]
    for lowest in range(0, count, 3):
        k = max(min(lowest, count - 3), 0)
        a = b = c = spread(0.0)
        for t in range(max(first, 0), stop):
            keep, direct = row(steps, _STEP * t + _KEEP), row(steps, _STEP * t + _DIRECT + head)
            a = multiply_add(a, keep, direct * monomials[t, k] if k else direct)
            b = multiply_add(b, keep, direct * monomials[t, k + 1])
            c = multiply_add(c, keep, direct * monomials[t, k + 2])
        set_row(tangents, head * count + k, a)
        set_row(tangents, head * count + k + 1, b)
        set_row(tangents, head * count + k + 2, c)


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
    write, keep, _, _, powers, _, terms, monomials, steps = programmer
    used, scalar = (True, write == Factor.NEW.value, keep != Factor.ONE.value), len(powers) == 2
    stop = 0
    while stop < len(rows):
        first, stop, start = stop, stop + 1, rows[stop] - window
        while stop < len(rows) and 0 < rows[stop] - rows[stop - 1] < window:
            if rows[stop] - start > len(monomials):
                break
            stop += 1  # these windows overlap, and share their steps
        inputs = series[start : rows[stop - 1]]
        if scalar:
            _fill_monomials(powers, inputs, monomials, 1)
        else:
            _fill_monomials(powers, inputs, monomials, len(powers) - 1)
        for group in range(len(terms)):
            alone = scalar and stop == first + 1  # as in a step of Adam
            if alone:
                angles = _fill_steps(programmer, group, window, 3, True)
            else:
                angles = _fill_steps(programmer, group, len(inputs), monomials.shape[1], False)
            for n in range(first, stop):
                end = rows[n] - start
                if not alone:
                    angles = _last_angles(steps, end - window, end, slopes)
                set_row(theta[n], group, angles)
                for head in range(len(_HEADS) * slopes):
                    if used[head]:
                        _carry(steps, monomials, head, end - window, end, tangents[n, group])
