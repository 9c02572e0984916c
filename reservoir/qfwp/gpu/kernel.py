"""The GPU's kernel. Each block of threads answers one training's request, such as a whole epoch.

A block takes four windows at a time, a *tile*, through three parts: the recurrence, with a thread
for each angle and window; the circuit's tape, with a thread for each operation and window; and the
derivatives by the lines. No sum depends on the threads' timing, so a run repeats to the last bit.
The series' type sets the precision of the first two parts, and all else is double.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from numba import cuda

from mesoq.reservoir.qfwp.adam import DIVERGED, Adam, step_factors, stepped
from mesoq.reservoir.qfwp.gpu.tape import CONSTANTS, COSINE, PLAIN, X
from mesoq.reservoir.qfwp.variants import step_of
from mesoq.simulators.compiled import fingerprinted

Function = TypeVar("Function", bound=Callable[..., Any])

# numba-cuda 0.30 looks for this name when it first compiles, and NumPy 2.5 has dropped it.
vars(np).setdefault("row_stack", np.vstack)

TILE = 4
THREADS = 256
SHARED_BYTES = 48 * 1024  # what a block gets on any card
DESCENT, ERRORS, PRODUCTS = range(3)
_REGISTERS = 64  # so that four blocks share a multiprocessor, and hide each other's waits
_PARTIAL_SUMS = 16

# A request has ``count`` rows to differentiate, and then ``tested`` rows whose errors it wants.
REQUEST = ("kind", "done", "count", "rows_at", "tested", "tested_at", "given_at", "found_at")
# What stays the same for a training. A name that ends in _at is a start in one of the flat arrays.
TRAINING = (
    *("write", "keep", "new_row", "old_row"),  # the rule, and its heads' first rows, or 0
    *("qubits", "layers", "readout", "head_rows", "size", "angles", "window", "batch"),
    *("rounds", "value_rounds"),
    *("tape_at", "results_at", "cone_at", "layers_at"),  # in tables
    *("series_at", "targets_at"),  # in data
    *("lines_at", "tangents_at", "jacobian_at", "sums_at", "gradient_at", "norm_at"),  # in scratch
    "slots_at",  # in spill
)
JOB = np.dtype([(name, np.int64) for name in TRAINING + REQUEST], align=True)  # one block's orders


def scratch_sizes(head_rows: int, angles: int, columns: int, size: int) -> dict[str, int]:
    """How many numbers a block keeps from each of these places in ``scratch`` on."""
    return {
        "lines_at": 2 * head_rows,
        "tangents_at": 12 * angles * TILE,
        "jacobian_at": columns * TILE,
        "sums_at": columns,
        "gradient_at": size,
        "norm_at": 4 + _PARTIAL_SUMS + THREADS,
    }


def _device(function: Function) -> Function:
    return cast(Function, cuda.jit(function, device=True))


_step_of, _step_factors, _stepped = _device(step_of), _device(step_factors), _device(stepped)


@_device
def _columns(job: Any) -> Any:
    """Of [J e]: the lines' offsets and slopes, the output's weights and bias, and the error."""
    return 2 * job["head_rows"] + job["readout"] + 2


@_device
def _fold(job: Any, weights: Any, scratch: Any, slots: Any) -> None:
    """Multiply the weights out into lines, give the tape the output layer, and clear the sums."""
    qubits, head_rows, readout = job["qubits"], job["head_rows"], job["readout"]
    for item in range(cuda.threadIdx.x, 2 * head_rows, THREADS):
        k, power = item >> 1, item & 1
        total = 0.0 if power else weights[(2 + head_rows) * qubits + k]
        for i in range(qubits):
            total += weights[(2 + k) * qubits + i] * weights[(1 - power) * qubits + i]
        scratch[job["lines_at"] + item] = total
    for item in range(cuda.threadIdx.x, readout * TILE, THREADS):
        gain = weights[job["size"] - 1 - readout + item // TILE]
        slots[(X + 1 + job["angles"]) * TILE + item] = gain
    for column in range(cuda.threadIdx.x, _columns(job), THREADS):
        scratch[job["sums_at"] + column] = 0.0


@_device
def _terms(lines: Any, a: int, b: int, like: Any) -> tuple[Any, Any, Any]:
    """The coefficients of 1, x and x^2 in the product of two lines."""
    real, a0, a1 = like.dtype.type, lines[2 * a], lines[2 * a + 1]
    b0, b1 = lines[2 * b], lines[2 * b + 1]
    return real(a0 * b0), real(a0 * b1 + a1 * b0), real(a1 * b1)


@_device
def _value(terms: Any, x: Any) -> Any:
    return (terms[2] * x + terms[1]) * x + terms[0]


@_device
def _carried(old: Any, keep: Any, direct: Any, x: Any) -> tuple[Any, Any, Any]:
    return old[0] * keep + direct, old[1] * keep + direct * x, old[2] * keep + direct * (x * x)


@_device
def _store_tangents(out: Any, stride: int, by_terms: Any, lines: Any, a: int, b: int) -> None:
    """An angle's derivatives by the offset and slope of its layer's line, and of its qubit's."""
    for side in range(2):
        other = a if side else b
        offset, slope = lines[2 * other], lines[2 * other + 1]
        out[2 * side * stride] = by_terms[0] * offset + by_terms[1] * slope
        out[(2 * side + 1) * stride] = by_terms[1] * offset + by_terms[2] * slope


@_device
def _program(
    job: Any, tables: Any, data: Any, rows: Any, scratch: Any, slots: Any, slopes: bool
) -> None:
    """Run the recurrence over a tile's windows. A short tile repeats its last window."""
    lines, items = scratch[job["lines_at"] :], job["angles"] * TILE
    write_rule, keep_rule, new_row, old_row = (
        job["write"],
        job["keep"],
        job["new_row"],
        job["old_row"],
    )
    zero, one = data.dtype.type(0), data.dtype.type(1)
    for item in range(cuda.threadIdx.x, items, THREADS):
        place = job["cone_at"] + 2 * (item // TILE)
        a, b = tables[place], job["layers"] + tables[place + 1]
        updates, news = _terms(lines, a, b, data), _terms(lines, new_row + a, new_row + b, data)
        olds = _terms(lines, old_row + a, old_row + b, data)
        end = job["series_at"] + rows[min(item % TILE, len(rows) - 1)]
        inputs = data[end - job["window"] : end + 1]
        angle, x, coming = zero, zero, inputs[0]
        by_update = by_new = by_old = (zero, zero, zero)
        for t in range(1, len(inputs)):
            x, coming = coming, inputs[t]  # asked for a step early, which hides the wait
            update, new, old = _value(updates, x), _value(news, x), _value(olds, x)
            written, keep, on_update, on_new, gain, shift = _step_of(
                write_rule, keep_rule, one, update, new, old
            )
            on_old, angle = gain * angle + shift, keep * angle + written
            by_update = _carried(by_update, keep, on_update, x)
            by_old = _carried(by_old, keep, on_old, x)
            if new_row:
                by_new = _carried(by_new, keep, on_new, x)
        slots[(X + 1) * TILE + item] = angle
        if item < TILE:
            slots[X * TILE + item] = x
        if slopes:
            out = scratch[job["tangents_at"] + item :]
            _store_tangents(out, items, by_update, lines, a, b)
            if new_row:
                out = out[4 * items :]
                _store_tangents(out, items, by_new, lines, new_row + a, new_row + b)
            if old_row:
                _store_tangents(out[4 * items :], items, by_old, lines, old_row + a, old_row + b)


@_device
def _operation(tape: Any, at: int) -> tuple[Any, Any, Any, Any, Any, Any]:
    width = THREADS // TILE
    first, second, third = tape[at], tape[at + width], tape[at + 2 * width]
    return first, second, third, tape[at + 3 * width], tape[at + 4 * width], tape[at + 5 * width]


@_device
def _play(tape: Any, rounds: int, slots: Any) -> None:
    """Carry out a tape's first rounds. It reads one round further, so something must follow."""
    lane, row = cuda.threadIdx.x // TILE, cuda.threadIdx.x % TILE
    coming = _operation(tape, lane)
    for done in range(rounds):
        a, b, c, d, out, wave = coming
        coming = _operation(tape, (done + 1) * 6 * (THREADS // TILE) + lane)
        value = slots[a * TILE + row] * slots[b * TILE + row]
        value += slots[c * TILE + row] * slots[d * TILE + row]
        if wave != PLAIN:
            value = math.cos(value) if wave == COSINE else math.sin(value)
        slots[out * TILE + row] = value
        cuda.syncthreads()


@_device
def _error(job: Any, tables: Any, data: Any, rows: Any, weights: Any, slots: Any, row: int) -> Any:
    predicted = slots[tables[job["results_at"]] * TILE + row] + weights[job["size"] - 1]
    return predicted - data[job["targets_at"] + rows[row]]


@_device
def _differentiate(
    job: Any, tables: Any, data: Any, rows: Any, weights: Any, scratch: Any, slots: Any
) -> None:
    """Write a tile's [J e], column by column. The rows that a short tile lacks are zero."""
    layers, qubits, head_rows = job["layers"], job["qubits"], job["head_rows"]
    by_angles, starts = tables[job["results_at"] + 1 :], tables[job["layers_at"] :]
    jacobian, items = scratch[job["jacobian_at"] :], job["angles"] * TILE
    row, lane = cuda.threadIdx.x % TILE, cuda.threadIdx.x // TILE
    for k in range(lane, head_rows, THREADS // TILE):
        head = (k >= layers + qubits) + (k >= 2 * (layers + qubits)) * 1
        own = k - head * (layers + qubits)
        of_qubit = own >= layers
        tangents = scratch[job["tangents_at"] + (4 * head + 2 * of_qubit) * items + row :]
        by_offset = by_slope = 0.0
        for n in range(layers if of_qubit else starts[own + 1] - starts[own]):
            angle = starts[n] + own - layers if of_qubit else starts[own] + n
            if not of_qubit or angle < starts[n + 1]:
                by_angle = slots[by_angles[angle] * TILE + row]
                by_offset += by_angle * tangents[angle * TILE]
                by_slope += by_angle * tangents[items + angle * TILE]
        jacobian[k * TILE + row] = by_offset if row < len(rows) else 0.0
        jacobian[(head_rows + k) * TILE + row] = by_slope if row < len(rows) else 0.0
    for r in range(THREADS // TILE - 1 - lane, job["readout"] + 2, THREADS // TILE):
        entry = 1.0
        if row >= len(rows):
            entry = 0.0
        elif r < job["readout"]:
            entry = slots[by_angles[job["angles"] + r] * TILE + row]
        elif r > job["readout"]:
            entry = _error(job, tables, data, rows, weights, slots, row)
        jacobian[(2 * head_rows + r) * TILE + row] = entry


@_device
def _product(jacobian: Any, i: int, j: int) -> Any:
    total = 0.0
    for row in range(TILE):
        total += jacobian[i * TILE + row] * jacobian[j * TILE + row]
    return total


@_device
def _accumulate(job: Any, scratch: Any, found: Any) -> None:
    """Add the tile's [J e]^T [J e]: its last row for Adam, and its lower triangle for Newton."""
    jacobian, columns = scratch[job["jacobian_at"] :], _columns(job)
    if job["kind"] == DESCENT:
        for j in range(cuda.threadIdx.x, columns, THREADS):
            scratch[job["sums_at"] + j] += _product(jacobian, columns - 1, j)
        return
    for i in range(cuda.threadIdx.x // TILE, columns, THREADS // TILE):
        for j in range(cuda.threadIdx.x % TILE, i + 1, TILE):
            # Only this thread adds here. An atomic sum merely does not wait for the old value.
            cuda.atomic.add(found, i * columns + j, _product(jacobian, i, j))


@_device
def _pull_back(job: Any, weights: Any, scratch: Any, scale: float) -> Any:
    """Write this thread's part of the gradient by the weights, and return its squared norm."""
    qubits, head_rows, thread = job["qubits"], job["head_rows"], cuda.threadIdx.x
    sums, gradient = scratch[job["sums_at"] :], scratch[job["gradient_at"] :]
    biases, squared = (2 + head_rows) * qubits, 0.0
    for item in range(THREADS - 1 - thread, 2 * qubits, THREADS):
        i, of_shift, slope = item >> 1, item & 1, 0.0
        for k in range(head_rows):
            slope += sums[(1 - of_shift) * head_rows + k] * weights[(2 + k) * qubits + i]
        gradient[of_shift * qubits + i] = slope = scale * slope
        squared += slope * slope
    for k in range(thread // TILE, head_rows, THREADS // TILE):
        by_offset, by_slope = scale * sums[k], scale * sums[head_rows + k]
        for i in range(thread % TILE, qubits, TILE):
            slope = by_offset * weights[qubits + i] + by_slope * weights[i]
            gradient[(2 + k) * qubits + i] = slope
            squared += slope * slope
    for k in range(thread, job["size"] - biases, THREADS):
        gradient[biases + k] = slope = scale * sums[k if k < head_rows else head_rows + k]
        squared += slope * slope
    return squared


@_device
def _learn(job: Any, adam: Adam, state: Any, scratch: Any, step: int, windows: int) -> Any:
    """A step of Adam from the sums. Returns the summed squared error, or NaN on divergence."""
    thread, size, norm = cuda.threadIdx.x, job["size"], scratch[job["norm_at"] :]
    partial, each = norm[4:], norm[4 + _PARTIAL_SUMS :]
    each[thread] = _pull_back(job, state, scratch, 2 / windows)
    cuda.syncthreads()
    for n in range(thread, _PARTIAL_SUMS, THREADS):
        squared = 0.0
        for other in range(n, THREADS, _PARTIAL_SUMS):
            squared += each[other]
        partial[n] = squared
    cuda.syncthreads()
    if thread == 0:
        squared, loss = 0.0, scratch[job["sums_at"] + _columns(job) - 1]
        for n in range(_PARTIAL_SUMS):
            squared += partial[n]
        counted, rate = job["done"] + step + 1, state[3 * size + step]
        norm[0], norm[1], norm[2] = _step_factors(adam, counted, rate, squared)
        norm[3] = loss if squared + loss < DIVERGED else math.nan
    cuda.syncthreads()
    factors, loss = (norm[0], norm[1], norm[2]), norm[3]
    for i in range(thread, 0 if math.isnan(loss) else size, THREADS):
        slope = scratch[job["gradient_at"] + i]
        state[i], state[size + i], state[2 * size + i] = _stepped(
            adam, factors, slope, state[i], state[size + i], state[2 * size + i]
        )
    cuda.syncthreads()
    return loss


@_device
def _answer(jobs: Any, adam: Adam, arrays: Any, slots: Any) -> None:
    """Given weights, find the errors or products. Given a state and rates, descend.

    A descent finds the tested rows' errors, the state and the loss, in this order.
    """
    job, thread = jobs[cuda.blockIdx.x], cuda.threadIdx.x
    tables, data, all_rows, all_given, all_found, scratch = arrays
    kind, count, columns = job["kind"], job["count"], _columns(job)
    given, found = all_given[job["given_at"] :], all_found[job["found_at"] :]
    for item in range(thread, len(CONSTANTS) * TILE, THREADS):
        slots[item] = CONSTANTS[item // TILE]
    for item in range(thread, columns * columns if kind == PRODUCTS else 0, THREADS):
        found[item] = 0.0

    first, step, loss, last = 0, 0, 0.0, count + job["tested"]
    while first < last and not math.isnan(loss):
        slopes = first < count
        stop = min(first + job["batch"], count) if slopes and kind == DESCENT else last
        rows_at = job["rows_at"] if slopes else job["tested_at"] - count
        _fold(job, given, scratch, slots)
        cuda.syncthreads()
        for tile in range(first, stop, TILE):
            rows = all_rows[rows_at + tile : rows_at + min(tile + TILE, stop)]
            _program(job, tables, data, rows, scratch, slots, slopes)
            cuda.syncthreads()
            _play(tables[job["tape_at"] :], job["rounds"] if slopes else job["value_rounds"], slots)
            if slopes:
                _differentiate(job, tables, data, rows, given, scratch, slots)
                cuda.syncthreads()
                _accumulate(job, scratch, found)
            elif thread < len(rows):
                found[tile - count + thread] = _error(job, tables, data, rows, given, slots, thread)
        cuda.syncthreads()
        if slopes and kind == DESCENT:
            loss += _learn(job, adam, given, scratch, step, stop - first)
        first, step = stop, step + 1

    if kind == DESCENT:
        for item in range(thread, 3 * job["size"] + 1, THREADS):
            found[job["tested"] + item] = given[item] if item < 3 * job["size"] else loss
    elif kind == PRODUCTS:
        for i in range(thread // TILE, columns, THREADS // TILE):
            for j in range(thread % TILE, i, TILE):
                found[j * columns + i] = found[i * columns + j]


def _in_shared_memory(jobs: Any, adam: Adam, arrays: Any) -> None:
    _answer(jobs, adam, arrays, cuda.shared.array(0, arrays[1].dtype))


def _spilled(jobs: Any, adam: Adam, arrays: Any, spill: Any) -> None:
    _answer(jobs, adam, arrays, spill[jobs[cuda.blockIdx.x]["slots_at"] :])


_LIMITS = {} if cuda.config.ENABLE_CUDASIM else {"max_registers": _REGISTERS}
# The two entries differ in where a tape's slots lie. ``arrays`` are as ``_answer`` unpacks them.
in_shared_memory = cuda.jit(fingerprinted(_in_shared_memory), cache=True, **_LIMITS)
spilled = cuda.jit(fingerprinted(_spilled), cache=True, **_LIMITS)
