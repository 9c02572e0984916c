"""Tr(t^H t) of a chain of rank-one impurities, for eight gate patterns at a time.

A[n, i] = exp(i phi_ni), with phi_ni the phase of mode i from the first impurity to impurity n.
An impurity has rank one, so no form below ever inverts an M x M matrix. In a magnetic field the
two directions have phases of their own: A+ going right, and A- going left.

Each form writes ``out`` (patterns, terminals). Of c terminals, number a holds the modes from
a M // c up to (a + 1) M // c in the lead before the first impurity.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mesoq.simulators.compiled import inlined, kernel
from mesoq.simulators.simd.complex_lanes import (
    Complex,
    add_product,
    complex_zeros,
    conjugate,
    constant,
    get,
    inverse,
    minus,
    phasor,
    plus,
    put,
    squared_size,
    times,
)
from mesoq.simulators.simd.lanes import WIDTH, Lanes, aligned_zeros, load, spread, store
from mesoq.typing import Floats, Integers


class Chain(NamedTuple):
    """What the kernels need to know of a wire.

    Where ``flux`` and ``delay`` are not empty, each row of volts ends in two more columns: the
    field in tesla, and the energy above the Fermi level in kelvin.
    """

    beta: complex
    resting: NDArray[np.complex128]  # A at zero volts, (impurities, modes)
    turns_per_volt: Floats  # of each mode under one gate
    gates_before: Integers  # how many gates lie before each impurity
    flux: Floats = np.empty((0, 0))  # turns per tesla from the first impurity, (impurities, modes)
    delay: Floats = np.empty((0, 0))  # turns per kelvin, likewise


class Kicks(NamedTuple):
    """Random phases, in turns: widths[gap] * normals[picks[block, gap, mode, lane]]."""

    widths: Floats
    normals: Floats
    picks: Integers  # flat


NO_KICKS = Kicks(np.empty(0), np.empty(0), np.empty(0, np.uint16))


@kernel
def _next_row(
    chain: Chain, kicks: Kicks, volts: Floats, block: int, n: int, state: Floats, row: Floats
) -> None:
    """Write A[n] to ``row``. ``state`` carries the gates' and kicks' share from row n - 1."""
    modes = chain.resting.shape[1]
    if n == 0:
        for i in range(modes):
            put(state, i, constant(1 + 0j))
            put(state, modes + i, constant(0j))
    elif len(kicks.widths) or chain.gates_before[n] > chain.gates_before[n - 1]:
        gap_volts = state[4 * WIDTH * modes :]
        for lane in range(WIDTH):
            pattern = min(block * WIDTH + lane, len(volts) - 1)
            gap_volts[lane] = 0.0
            for gate in range(chain.gates_before[n - 1], chain.gates_before[n]):
                gap_volts[lane] += volts[pattern, gate]
        if len(kicks.widths):
            picks = kicks.picks[(block * len(kicks.widths) + n - 1) * modes * WIDTH :]
            for k in range(modes * WIDTH):
                row[k] = kicks.normals[picks[k]]  # `row` is free until the end
        for i in range(modes):
            at = 2 * WIDTH * (modes + i)
            turns = load(state, at) + load(gap_volts, 0) * chain.turns_per_volt[i]
            if len(kicks.widths):
                turns = turns + load(row, i * WIDTH) * kicks.widths[n - 1]
            store(state, at, turns)
            put(state, i, phasor(turns))
    for i in range(modes):
        put(row, i, times(constant(chain.resting[n, i]), get(state, i)))


@kernel
def _split_row(
    chain: Chain, volts: Floats, block: int, n: int, right: Floats, left: Floats
) -> None:
    """Turn A[n], which ``right`` holds, into A+[n] and A-[n] at each pattern's field and energy."""
    for lane in range(WIDTH):
        pattern = min(block * WIDTH + lane, len(volts) - 1)
        left[lane], left[WIDTH + lane] = volts[pattern, -2], volts[pattern, -1]
    field, energy = get(left, 0)
    at_fermi_level = not left[WIDTH : 2 * WIDTH].any()
    for i in range(chain.resting.shape[1]):
        common = get(right, i)
        turn = phasor(field * chain.flux[n, i])
        if not at_fermi_level:
            common = times(common, phasor(energy * chain.delay[n, i]))
        put(right, i, times(common, turn))
        put(left, i, times(common, conjugate(turn)))


@inlined
def _write_block(out: Floats, block: int, terminal: int, values: Lanes, scratch: Floats) -> None:
    store(scratch, 0, values)
    for lane in range(min(WIDTH, len(out) - block * WIDTH)):
        out[block * WIDTH + lane, terminal] = scratch[lane]


@inlined
def _lower(n: int, m: int) -> int:
    """Where element (n, m <= n) lies in a packed lower triangle."""
    return n * (n + 1) // 2 + m


@inlined
def _modes_of(terminal: int, terminals: int, modes: int) -> tuple[int, int]:
    """A terminal's first mode, and the one after its last."""
    return terminal * modes // terminals, (terminal + 1) * modes // terminals


@inlined
def _overlaps(chain: Chain, a: Floats, n: int, x: Floats, w: Floats, terminals: int) -> None:
    """Write row n of I / beta - B to ``x``, and each terminal's share of B = A A^H to ``w``."""
    count, modes = chain.resting.shape
    for terminal in range(terminals):
        low, high = _modes_of(terminal, terminals, modes)
        row = terminal * _lower(count, 0) + _lower(n, 0)
        # Two columns at a time hide the latency of the sums; a surplus one is the diagonal.
        for m in range(0, n, 2):
            first, second = constant(0j), constant(0j)
            for i in range(low, high):
                a_ni = get(a, n * modes + i)
                first = add_product(first, a_ni, conjugate(get(a, m * modes + i)))
                second = add_product(second, a_ni, conjugate(get(a, (m + 1) * modes + i)))
            put(w, row + m, first)
            put(w, row + m + 1, second)
        put(w, row + n, constant(high - low + 0j))
        for m in range(n):
            so_far = get(x, _lower(n, m)) if terminal else constant(0j)
            put(x, _lower(n, m), plus(so_far, minus(get(w, row + m))))
    put(x, _lower(n, n), constant(1 / chain.beta))


@inlined
def _eliminate(
    k: int, count: int, pivot: Complex, x: Floats, opposite: Floats, w: Floats, factors: Floats
) -> None:
    """Clear column k of one direction's triangle ``x``, and do the same to both sides of ``w``."""
    for n in range(k + 1, count):
        put(factors, n, minus(times(get(x, _lower(n, k)), pivot)))
    _transform(k, count, factors, w, x, opposite, True)


@inlined
def _transform(
    k: int, count: int, factors: Floats, w: Floats, x: Floats, opposite: Floats, with_x: bool
) -> None:
    """Add multiples of row k to the later rows, of ``w`` and ``x`` in one loop for speed."""
    # From the last row up, so that column k is still the old one where it is read.
    for n in range(count - 1, k, -1):
        factor = get(factors, n)
        row = _lower(n, 0)
        updated = add_product(get(w, row + k), factor, get(w, _lower(k, k)))
        for m in range(k + 1, n + 1):
            if with_x:
                put(x, row + m, add_product(get(x, row + m), factor, get(opposite, _lower(m, k))))
            element = add_product(get(w, row + m), factor, conjugate(get(w, _lower(m, k))))
            put(w, row + m, add_product(element, updated, conjugate(get(factors, m))))
        for m in range(k + 1):
            put(w, row + m, add_product(get(w, row + m), factor, get(w, _lower(k, m))))


@kernel
def by_impurities(chain: Chain, kicks: Kicks, volts: Floats, out: Floats) -> None:
    """The form for few impurities, at a cost of N^2 M + N^3.

    With B = A A^H for each direction, K is the strict lower triangle of B+ plus the transposed
    one of B-. Factor I / beta - K = U+ D U-^T and let W = U^-1 B U^-H. Then
    Tr(t^H t) = M - sum W+_nm W-_nm / (d_n d_m*). Each leading minor is a shorter wire, so the
    elimination needs no pivoting. W- is linear in B-, so it splits into the terminals' shares.
    """
    count, modes = chain.resting.shape
    terminals = out.shape[1]
    triangle = _lower(count, 0)
    in_field = len(chain.flux) > 0
    sides_differ = in_field or terminals > 1
    state = complex_zeros(2 * modes + 1)
    scratch = aligned_zeros(WIDTH)
    a = complex_zeros(count * modes)
    x = complex_zeros(triangle)
    w = complex_zeros(triangle)
    a_left = complex_zeros(count * modes) if in_field else a
    x_left = complex_zeros(triangle) if sides_differ else x
    w_left = complex_zeros(terminals * triangle) if sides_differ else w
    factors = complex_zeros(count)
    inverse_pivots = complex_zeros(count)
    for block in range(-(-len(volts) // WIDTH)):
        for n in range(count):
            at = 2 * WIDTH * modes * n
            _next_row(chain, kicks, volts, block, n, state, a[at:])
            if in_field:
                _split_row(chain, volts, block, n, a[at:], a_left[at:])
            if sides_differ:
                _overlaps(chain, a_left, n, x_left, w_left, terminals)
            _overlaps(chain, a, n, x, w, 1)
        for k in range(count):
            pivot = inverse(get(x, _lower(k, k)))
            put(inverse_pivots, k, pivot)
            _eliminate(k, count, pivot, x, x_left, w, factors)
            if sides_differ:
                _eliminate(k, count, pivot, x_left, x, w_left, factors)
                for terminal in range(1, terminals):
                    share = w_left[2 * WIDTH * triangle * terminal :]
                    _transform(k, count, factors, share, x_left, x, False)
        for terminal in range(terminals):
            reflected = spread(0.0)
            for k in range(count):
                for m in range(k + 1):
                    at = _lower(k, m)
                    both = times(get(w, at), get(w_left, terminal * triangle + at))
                    weight = times(get(inverse_pivots, k), conjugate(get(inverse_pivots, m)))
                    reflected = reflected + times(both, weight)[0] * (1.0 if m == k else 2.0)
            low, high = _modes_of(terminal, terminals, modes)
            _write_block(out, block, terminal, high - low - reflected, scratch)


@inlined
def _pass_impurity(t: Floats, a: Floats, w: Floats, c: Complex, modes: int) -> None:
    """t += c w a^T t, for a ``t`` that is stored by columns or is empty."""
    for column in range(0, len(t) // (2 * WIDTH), modes):
        source = constant(0j)
        for i in range(modes):
            source = plus(source, times(get(a, i), get(t, column + i)))
        source = times(c, source)
        for i in range(modes):
            put(t, column + i, add_product(get(t, column + i), source, get(w, i)))


@inlined
def _reset_to_identity(t: Floats, modes: int) -> None:
    t[:] = 0.0
    for at in range(0, len(t) // (2 * WIDTH), modes + 1):
        put(t, at, constant(1 + 0j))


@inlined
def _squared_norm(matrix: Floats) -> Lanes:
    size = spread(0.0)
    for at in range(len(matrix) // (2 * WIDTH)):
        size = size + squared_size(get(matrix, at))
    return size


@inlined
def _write_columns(out: Floats, block: int, t: Floats, modes: int, scratch: Floats) -> None:
    """Give each terminal the squared norm of its columns of ``t``."""
    terminals = out.shape[1]
    column = 2 * WIDTH * modes
    for terminal in range(terminals):
        low, high = _modes_of(terminal, terminals, modes)
        _write_block(out, block, terminal, _squared_norm(t[low * column : high * column]), scratch)


@kernel
def by_modes(chain: Chain, kicks: Kicks, volts: Floats, out: Floats, carry_t: bool) -> None:
    """The form for many impurities, at a cost of N M^2.

    R is the symmetric reflection matrix from the far side. With a = A[n], one more impurity gives
    w = a* + R a, c = 1 / (1 / beta - a^T R a), R += c w w^T and t += c w a^T t.
    Tr(t^H t) is M - |R|^2, or |t|^2 with ``carry_t``, which keeps its relative precision.
    Terminals need ``carry_t``. They get the columns of t, which are the rows of t' at -B.
    """
    count, modes = chain.resting.shape
    state = complex_zeros(2 * modes + 1)
    scratch = aligned_zeros(WIDTH)
    a = complex_zeros(modes)
    w = complex_zeros(modes)
    ra = complex_zeros(modes)
    r = complex_zeros(_lower(modes, 0))
    t = complex_zeros(modes * modes if carry_t else 0)
    for block in range(-(-len(volts) // WIDTH)):
        r[:] = 0.0
        _reset_to_identity(t, modes)
        c = constant(0j)
        for n in range(count):
            _next_row(chain, kicks, volts, block, n, state, a)
            # One sweep over R applies the previous impurity's update and forms R a.
            for i in range(modes):
                cw = times(c, get(w, i))
                a_i = get(a, i)
                row = _lower(i, 0)
                total = constant(0j)
                for j in range(i):
                    element = add_product(get(r, row + j), get(w, j), cw)
                    put(r, row + j, element)
                    total = add_product(total, get(a, j), element)
                    put(ra, j, add_product(get(ra, j), element, a_i))
                element = add_product(get(r, row + i), cw, get(w, i))
                put(r, row + i, element)
                put(ra, i, add_product(total, element, a_i))
            echo = constant(0j)
            for i in range(modes):
                echo = plus(echo, times(get(a, i), get(ra, i)))
                put(w, i, plus(conjugate(get(a, i)), get(ra, i)))
            c = inverse(plus(constant(1 / chain.beta), minus(echo)))
            _pass_impurity(t, a, w, c, modes)
        if carry_t:
            _write_columns(out, block, t, modes, scratch)
            continue
        reflected = spread(0.0)
        for i in range(modes):
            cw = times(c, get(w, i))
            for j in range(i + 1):
                element = add_product(get(r, _lower(i, j)), cw, get(w, j))
                reflected = reflected + squared_size(element) * (1.0 if i == j else 2.0)
        _write_block(out, block, 0, modes - reflected, scratch)


@kernel
def by_modes_in_field(
    chain: Chain, kicks: Kicks, volts: Floats, out: Floats, carry_t: bool
) -> None:
    """``by_modes`` for an R that is not symmetric, at twice the cost.

    One more impurity gives w = conj(A+[n]) + R A-[n], z = conj(A-[n]) + R^T A+[n],
    c = 1 / (1 / beta - A+[n]^T R A-[n]) and R += c w z^T.
    """
    count, modes = chain.resting.shape
    state = complex_zeros(2 * modes + 1)
    scratch = aligned_zeros(WIDTH)
    right, left = complex_zeros(modes), complex_zeros(modes)
    w = complex_zeros(modes)
    z = complex_zeros(modes)
    next_z = complex_zeros(modes)
    r = complex_zeros(modes * modes)
    t = complex_zeros(modes * modes if carry_t else 0)
    for block in range(-(-len(volts) // WIDTH)):
        r[:] = 0.0
        _reset_to_identity(t, modes)
        c = constant(0j)
        for n in range(count + 1):  # the last turn only applies the last update
            if n < count:
                _next_row(chain, kicks, volts, block, n, state, right)
                _split_row(chain, volts, block, n, right, left)
            for j in range(modes):
                put(next_z, j, conjugate(get(left, j)))
            echo = constant(0j)
            for i in range(modes):
                cw = times(c, get(w, i))
                right_i = get(right, i)
                total = constant(0j)
                for j in range(modes):
                    element = add_product(get(r, i * modes + j), get(z, j), cw)
                    put(r, i * modes + j, element)
                    total = plus(total, times(get(left, j), element))
                    put(next_z, j, add_product(get(next_z, j), element, right_i))
                echo = add_product(echo, right_i, total)
                put(w, i, plus(conjugate(right_i), total))
            z, next_z = next_z, z
            c = inverse(plus(constant(1 / chain.beta), minus(echo)))
            if n < count:
                _pass_impurity(t, right, w, c, modes)
        if carry_t:
            _write_columns(out, block, t, modes, scratch)
        else:
            _write_block(out, block, 0, modes - _squared_norm(r), scratch)
