"""A batch of windows on its way through the model, compiled: forwards, and back to the weights."""

from typing import NamedTuple

import numpy as np

from mesoq.reservoir.qfwp.digital import run_network
from mesoq.reservoir.qfwp.programmer import TERMS, Programmer, fold, program, to_lines, to_weights
from mesoq.simulators.circuit.kernel import Workspace, run_batch
from mesoq.simulators.circuit.plan import Plan
from mesoq.simulators.compiled import inlined, kernel
from mesoq.simulators.simd.elementary import add_to_row, row
from mesoq.simulators.simd.lanes import WIDTH
from mesoq.typing import Floats, Integers


class Batch(NamedTuple):
    """Memory for one batch, with a row for each window."""

    x: Floats  # the window's last value
    theta: Floats  # the light cone's angles, padded to whole lanes
    tangents: Floats
    output_weights: Floats
    readings: Floats
    by_theta: Floats  # of the prediction
    by_x: Floats


class Compiled(NamedTuple):
    """What turns angles into readings without leaving compiled code."""

    digital: bool
    widths: Integers
    plan: Plan
    work: Workspace
    places: Integers


def batch_for(programmer: Programmer, rows: int, readout: int) -> Batch:
    terms = len(programmer.terms)
    widths = (1, terms // TERMS, terms, readout, readout, terms // TERMS, 1)
    return Batch(*(np.zeros((rows, width)) for width in widths))


@kernel
def fill(
    programmer: Programmer,
    weights: Floats,
    series: Floats,
    targets: Integers,
    window: int,
    batch: Batch,
) -> None:
    """Write the circuit's inputs for the window before each target."""
    fold(programmer, weights)
    program(programmer, series, targets, window, batch.theta, batch.tangents)
    x, output_weights = batch.x, batch.output_weights
    readout = output_weights.shape[1]
    for n in range(len(targets)):
        x[n, 0] = series[targets[n] - 1]
        for r in range(readout):
            output_weights[n, r] = weights[len(weights) - 1 - readout + r]


@kernel
def read(circuit: Compiled, batch: Batch, rows: int) -> None:
    x, theta, _, weights, readings, by_theta, by_x = batch
    if circuit.digital:
        run_network(circuit.widths, x[:rows], theta, weights[0], by_theta, readings)
    else:
        given, wanted = (x[:rows], theta, weights), (by_x, by_theta, readings)
        run_batch(circuit.plan, circuit.work, circuit.places, given, wanted)


@kernel
def predictions(weights: Floats, batch: Batch, rows: int) -> Floats:
    readings, output_weights = batch.readings, batch.output_weights
    values = np.empty(rows)
    for n in range(rows):
        values[n] = weights[-1]
        for r in range(readings.shape[1]):
            values[n] += output_weights[n, r] * readings[n, r]
    return values


@inlined
def _add_terms(by_terms: Floats, pull: float, by_theta: Floats, tangents: Floats) -> None:
    for group in range(len(by_theta) // WIDTH):
        by_angle = pull * row(by_theta, group)
        for term in range(TERMS * group, TERMS * (group + 1)):
            add_to_row(by_terms, term, by_angle * row(tangents, term))


@kernel
def line_jacobian(programmer: Programmer, batch: Batch, out: Floats) -> None:
    """For each row of ``out``, d(prediction)/d(offsets, slopes, output weights, output bias)."""
    by_terms, readings = np.empty(len(programmer.terms)), batch.readings
    for n in range(len(out)):
        by_terms[:] = 0.0
        _add_terms(by_terms, 1.0, batch.by_theta[n], batch.tangents[n])
        for i, slope in enumerate(to_lines(programmer, by_terms).ravel()):
            out[n, i] = slope
        for r in range(readings.shape[1]):
            out[n, programmer.lines.size + r] = readings[n, r]
        out[n, -1] = 1.0


@kernel
def pull_back(programmer: Programmer, weights: Floats, pulls: Floats, batch: Batch) -> Floats:
    """The gradient of sum_n pulls[n] prediction[n], once the batch has been filled and read."""
    readings, readout = batch.readings, batch.readings.shape[1]
    gradient, by_terms = np.zeros(len(weights)), np.zeros(len(programmer.terms))
    for n, pull in enumerate(pulls):
        gradient[-1] += pull
        for r in range(readout):
            gradient[len(weights) - 1 - readout + r] += pull * readings[n, r]
        _add_terms(by_terms, pull, batch.by_theta[n], batch.tangents[n])
    to_weights(programmer, weights, to_lines(programmer, by_terms), gradient)
    return gradient
