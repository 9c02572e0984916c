"""Run a circuit's plan forwards for the value and backwards for the gradients, eight at a time."""

from typing import NamedTuple

from mesoq.simulators.circuit.plan import ABSENT, ONE, UNIT, Plan
from mesoq.simulators.compiled import kernel
from mesoq.simulators.simd.elementary import add_to_row, cos_sin, row, set_row
from mesoq.simulators.simd.lanes import WIDTH, aligned_zeros, negative, spread
from mesoq.typing import Floats, Integers


class Workspace(NamedTuple):
    """Each array is flat rows of lanes, with one circuit in each lane."""

    angles: Floats  # in: the light cone's angles, then the inputs
    weights: Floats  # in: w_r
    slopes: Floats  # out: d<O>/d(angle), with O = sum_r w_r Z_r
    readings: Floats  # out: <Z_r>, which is d<O>/dw_r
    factors: Floats
    factor_slopes: Floats
    nodes: Floats
    node_slopes: Floats


def workspace(angles: int, readout: int, nodes: int) -> Workspace:
    """Memory for a plan with so many angles (inputs included), read qubits and nodes."""
    factors = 1 + 3 * angles + readout
    rows = (angles, readout, angles, readout, factors, factors, nodes, nodes)
    return Workspace(*(aligned_zeros(count * WIDTH) for count in rows))


@kernel
def forward(plan: Plan, work: Workspace) -> None:
    """Leave <O> in the last row of ``work.nodes``."""
    blocks, sources = plan
    angles = work.angles
    weights = work.weights
    factors = work.factors
    nodes = work.nodes
    set_row(factors, UNIT, spread(1.0))
    for j in range(len(angles) // WIDTH):
        cos_sin(angles, j, factors, 1 + 3 * j)
        set_row(factors, 3 + 3 * j, negative(row(factors, 2 + 3 * j)))
    for r in range(len(weights) // WIDTH):
        set_row(factors, 1 + 3 * (len(angles) // WIDTH) + r, row(weights, r))
    set_row(nodes, ONE, spread(1.0))
    start = 2
    for block in range(len(blocks)):
        f = row(factors, blocks[block, 0])
        g = blocks[block, 1]
        stop = blocks[block, 2]
        if g == ABSENT:
            for i in range(start, stop):
                set_row(nodes, i, f * row(nodes, sources[i, 0]))
        else:
            h = row(factors, g)
            for i in range(start, stop):
                set_row(nodes, i, f * row(nodes, sources[i, 0]) + h * row(nodes, sources[i, 1]))
        start = stop


@kernel
def backward(plan: Plan, work: Workspace) -> None:
    """After ``forward``, fill ``work.slopes`` and ``work.readings``."""
    blocks, sources = plan
    _, _, slopes, readings, factors, factor_slopes, nodes, node_slopes = work
    for i in range(len(factors) // WIDTH):
        set_row(factor_slopes, i, spread(0.0))
    set_row(node_slopes, len(sources) - 1, spread(1.0))
    for block in range(len(blocks) - 1, -1, -1):
        f = blocks[block, 0]
        g = blocks[block, 1]
        stop = blocks[block, 2]
        start = blocks[block - 1, 2] if block else 2
        first, second = row(factors, f), row(factors, max(g, UNIT))
        first_sum, second_sum = spread(0.0), spread(0.0)
        for i in range(stop - 1, start - 1, -1):
            slope = row(node_slopes, i)
            a = sources[i, 0]
            b = sources[i, 1]
            set_row(node_slopes, i, spread(0.0))  # ready for the next call
            add_to_row(node_slopes, a, first * slope)
            if f != UNIT:
                first_sum = first_sum + slope * row(nodes, a)
            if g != ABSENT:
                add_to_row(node_slopes, b, second * slope)
            if g > UNIT:
                second_sum = second_sum + slope * row(nodes, b)
        add_to_row(factor_slopes, f, first_sum)
        add_to_row(factor_slopes, max(g, UNIT), second_sum)
    for j in range(len(slopes) // WIDTH):
        by_sine = row(factor_slopes, 2 + 3 * j) - row(factor_slopes, 3 + 3 * j)
        by_cosine = row(factor_slopes, 1 + 3 * j)
        set_row(slopes, j, by_sine * row(factors, 1 + 3 * j) - by_cosine * row(factors, 2 + 3 * j))
    for r in range(len(readings) // WIDTH):
        set_row(readings, r, row(factor_slopes, 1 + 3 * (len(slopes) // WIDTH) + r))


@kernel
def run_batch(
    plan: Plan,
    work: Workspace,
    cone: Integers,
    given: tuple[Floats, Floats, Floats],
    wanted: tuple[Floats, Floats, Floats],
) -> None:
    """From rows of (x, flat theta, w), fill the derivatives of <O> with respect to each."""
    x, theta, weights = given
    by_x, by_theta, readings = wanted
    angles = work.angles
    slopes = work.slopes
    inside = len(cone)
    for first in range(0, len(x), WIDTH):
        used = min(WIDTH, len(x) - first)
        for lane in range(used):
            for j in range(inside):
                angles[WIDTH * j + lane] = theta[first + lane, cone[j]]
            for j in range(x.shape[1]):
                angles[WIDTH * (inside + j) + lane] = x[first + lane, j]
            for r in range(weights.shape[1]):
                work.weights[WIDTH * r + lane] = weights[first + lane, r]
        forward(plan, work)
        backward(plan, work)
        for lane in range(used):
            for j in range(inside):
                by_theta[first + lane, cone[j]] = slopes[WIDTH * j + lane]
            for j in range(x.shape[1]):
                by_x[first + lane, j] = slopes[WIDTH * (inside + j) + lane]
            for r in range(weights.shape[1]):
                readings[first + lane, r] = work.readings[WIDTH * r + lane]
