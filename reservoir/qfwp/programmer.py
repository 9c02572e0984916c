"""The slow programmer for a scalar series, compiled: from windows to angles, and back.

Encoder and heads are affine, so each entry of an outer product is a quadratic in x. An angle thus
depends on nine coefficients at most, and its derivatives can ride along with the recurrence: one
pass, and no memory that grows with the window. Lanes hold eight of the light cone's angles.
"""

from typing import NamedTuple

import numpy as np

from mesoq.reservoir.qfwp.architecture import Architecture
from mesoq.reservoir.qfwp.variants import Factor
from mesoq.simulators.compiled import inlined, kernel
from mesoq.simulators.simd.elementary import row, set_row, tanh
from mesoq.simulators.simd.lanes import WIDTH, Lanes, aligned_zeros, multiply_add, spread
from mesoq.typing import Floats, Integers

TERMS = 9  # the powers 0, 1 and 2 of x, in D, M_new and M_old
Quadratic = tuple[Lanes, Lanes, Lanes]


class Programmer(NamedTuple):
    write: int
    keep: int
    qubits: int
    pairs: Integers  # (products, 3): a layer's head row, a qubit's, and their constant term's place
    lines: Floats  # (2, head rows): the offset and the slope in x of each
    terms: Floats  # TERMS rows of lanes for each eight angles


def programmer_for(architecture: Architecture) -> Programmer:
    layer, qubit = np.nonzero(architecture.shape.cone())
    group, lane = np.divmod(np.arange(len(layer)), WIDTH)
    rule, rows = architecture.rule, architecture.layers + architecture.qubits
    pairs = [
        (
            head * rows + layer,
            head * rows + architecture.layers + qubit,
            WIDTH * (TERMS * group + 3 * ("update", "new", "old").index(name)) + lane,
        )
        for head, name in enumerate(rule.heads)
    ]
    return Programmer(
        int(rule.write),
        int(rule.keep),
        architecture.qubits,
        np.ascontiguousarray(np.concatenate(pairs, axis=1).T, np.uint32),
        np.zeros((2, len(rule.heads) * rows)),
        aligned_zeros(WIDTH * TERMS * (int(group[-1]) + 1)),
    )


@inlined
def _parts(flat: Floats, width: int, rows: int) -> tuple[Floats, Floats, Floats, Floats]:
    biases = (2 + rows) * width
    return flat[:width], flat[width : 2 * width], flat[2 * width : biases], flat[biases:]


@kernel
def fold(programmer: Programmer, weights: Floats) -> None:
    """Multiply the weights out into ``programmer.terms``."""
    _, _, width, pairs, lines, terms = programmer
    gain, shift, heads, biases = _parts(weights, width, lines.shape[1])
    for k in range(lines.shape[1]):
        offset, slope, head = biases[k], 0.0, heads[k * width :]
        for i in range(width):
            offset += head[i] * shift[i]
            slope += head[i] * gain[i]
        lines[0, k], lines[1, k] = offset, slope
    for i in range(len(pairs)):
        a, b, at = pairs[i, 0], pairs[i, 1], pairs[i, 2]
        terms[at] = lines[0, a] * lines[0, b]
        terms[at + WIDTH] = lines[0, a] * lines[1, b] + lines[1, a] * lines[0, b]
        terms[at + 2 * WIDTH] = lines[1, a] * lines[1, b]


@kernel
def to_lines(programmer: Programmer, by_terms: Floats) -> Floats:
    """Carry derivatives with respect to the terms back to the lines."""
    pairs, lines = programmer.pairs, programmer.lines
    by_lines = np.zeros(lines.shape)
    for i in range(len(pairs)):
        a, b, at = pairs[i, 0], pairs[i, 1], pairs[i, 2]
        for power in range(2):
            low, high = by_terms[at + power * WIDTH], by_terms[at + (power + 1) * WIDTH]
            by_lines[power, a] += low * lines[0, b] + high * lines[1, b]
            by_lines[power, b] += low * lines[0, a] + high * lines[1, a]
    return by_lines


@kernel
def to_weights(programmer: Programmer, weights: Floats, by_lines: Floats, gradient: Floats) -> None:
    """Carry derivatives with respect to the lines back to the encoder and the heads."""
    width, lines = programmer.qubits, programmer.lines
    gain, shift, heads, _ = _parts(weights, width, lines.shape[1])
    by_gain, by_shift, by_heads, by_biases = _parts(gradient, width, lines.shape[1])
    gradient[: 2 * width] = 0.0
    for k in range(lines.shape[1]):
        by_offset, by_slope = by_lines[0, k], by_lines[1, k]
        head, by_head = heads[k * width :], by_heads[k * width :]
        by_biases[k] = by_offset
        for i in range(width):
            by_head[i] = by_offset * shift[i] + by_slope * gain[i]
            by_gain[i] += by_slope * head[i]
            by_shift[i] += by_offset * head[i]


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


@kernel
def program(
    programmer: Programmer,
    series: Floats,
    targets: Integers,
    window: int,
    theta: Floats,
    tangents: Floats,
) -> None:
    """For the window before each target, a row of angles and a row of d(angle)/d(term)."""
    write_rule, keep_rule, _, _, _, terms = programmer
    zero, one = spread(0.0), spread(1.0)
    for n in range(len(targets)):
        inputs, angles, slopes = series[targets[n] - window : targets[n]], theta[n], tangents[n]
        for first in range(0, len(terms) // WIDTH, TERMS):
            angle = zero
            by_update = by_new = by_old = (zero, zero, zero)
            for t in range(window):
                x = inputs[t]
                update, write, keep, keep_slope = _value(terms, first, x), one, one, one
                if keep_rule != Factor.ONE.value:
                    keep = _value(terms, first + 6, x)
                if keep_rule == Factor.TANH_OLD.value:
                    keep = tanh(keep)
                    keep_slope = 1.0 - keep * keep
                elif keep_rule == Factor.SIGMOID_OLD.value:
                    keep = 0.5 + 0.5 * tanh(0.5 * keep)
                    keep_slope = keep * (1.0 - keep)
                by_keep = angle
                if write_rule == Factor.NEW.value:
                    write = _value(terms, first + 3, x)
                    by_new = _carried(by_new, keep, update, x)
                elif write_rule == Factor.ONE_MINUS_KEEP.value:
                    write, by_keep = 1.0 - keep, angle - update
                by_update = _carried(by_update, keep, write, x)
                by_old = _carried(by_old, keep, by_keep * keep_slope, x)
                angle = multiply_add(angle, keep, update * write)
            set_row(angles, first // TERMS, angle)
            for term, slope in enumerate(by_update + by_new + by_old):
                set_row(slopes, first + term, slope)
