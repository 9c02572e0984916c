"""A batch of windows on its way through the model, compiled: forwards, and back to the weights."""

from typing import NamedTuple

import numpy as np

from mesoq.reservoir.qfwp.architecture import Architecture
from mesoq.reservoir.qfwp.compiled.digital import run_network
from mesoq.reservoir.qfwp.compiled.programmer import (
    Programmer,
    fold,
    program,
    to_lines,
    to_weights,
)
from mesoq.simulators.circuit.kernel import Workspace, run_batch
from mesoq.simulators.circuit.plan import Plan
from mesoq.simulators.compiled import inlined, kernel
from mesoq.simulators.simd.elementary import add_to_row, row
from mesoq.simulators.simd.lanes import WIDTH
from mesoq.typing import Floats, Integers


class Batch(NamedTuple):
    """Memory for one batch of windows."""

    x: Floats  # (windows, features): each window's last input
    theta: Floats  # (windows, angles): those of the light cone, padded to whole lanes
    tangents: Floats  # (windows, *programmer.terms.shape): d(angle)/d(term)
    output_weights: Floats  # (outputs, windows, readout)
    readings: Floats  # (windows, readout)
    by_theta: Floats  # (outputs, windows, angles): d(prediction)/d(angle)
    by_x: Floats


class Compiled(NamedTuple):
    """What turns angles into readings without leaving compiled code."""

    digital: bool
    widths: Integers
    plan: Plan
    work: Workspace
    places: Integers


def batch_for(architecture: Architecture, programmer: Programmer, windows: int) -> Batch:
    """Empty memory for so many windows."""
    x, angles = (windows, architecture.features), (windows, WIDTH * len(programmer.terms))
    read, outputs = (windows, architecture.readout), architecture.outputs
    tangents = (windows, *programmer.terms.shape)
    return Batch(
        *map(np.zeros, (x, angles, tangents, (outputs, *read), read, (outputs, *angles), x))
    )


@kernel
def fill(
    programmer: Programmer,
    weights: Floats,
    series: Floats,
    rows: Integers,
    window: int,
    batch: Batch,
    slopes: bool,
) -> None:
    """Write the circuit's inputs for the window before each row of the series."""
    fold(programmer, weights)
    program(programmer, series, rows, window, batch.theta, batch.tangents, slopes)
    x, output_weights = batch.x, batch.output_weights
    outputs, _, readout = output_weights.shape
    gains = weights[len(weights) - outputs * (readout + 1) :]
    for n in range(len(rows)):
        for f in range(x.shape[1]):
            x[n, f] = series[rows[n] - 1, f]
        for o in range(outputs):
            for r in range(readout):
                output_weights[o, n, r] = gains[o * readout + r]


@kernel
def read(circuit: Compiled, batch: Batch, count: int, slopes: bool) -> None:
    """Fill the first ``count`` windows' readings and, if asked, each output's ``by_theta``."""
    x, theta, _, weights, readings, by_theta, by_x = batch
    for o in range(len(weights) if slopes else 1):
        if circuit.digital:
            run_network(circuit.widths, x[:count], theta, weights[o, 0], by_theta[o], readings)
        else:
            given, wanted = (x[:count], theta, weights[o]), (by_x, by_theta[o], readings)
            run_batch(circuit.plan, circuit.work, circuit.places, given, wanted)


@kernel
def predictions(weights: Floats, batch: Batch, count: int) -> Floats:
    """The output layer on the readings, as (count, outputs)."""
    readings, output_weights = batch.readings, batch.output_weights
    values = np.empty((count, len(output_weights)))
    for n in range(count):
        for o in range(len(output_weights)):
            values[n, o] = weights[o - len(output_weights)]
            for r in range(readings.shape[1]):
                values[n, o] += output_weights[o, n, r] * readings[n, r]
    return values


@inlined
def _add_terms(by_terms: Floats, pull: float, by_theta: Floats, tangents: Floats) -> None:
    count = tangents.shape[1] // WIDTH
    for group in range(len(tangents)):
        by_angle = pull * row(by_theta, group)
        for term in range(count * group, count * (group + 1)):
            add_to_row(by_terms, term, by_angle * row(tangents, term))


@inlined
def _add_output(by_all: Floats, pull: float, batch: Batch, n: int, o: int) -> None:
    """Add the derivatives of one prediction by the output layer, which ends ``by_all``."""
    outputs, _, readout = batch.output_weights.shape
    biases = len(by_all) - outputs
    by_all[biases + o] += pull
    for r in range(readout):
        by_all[biases - (outputs - o) * readout + r] += pull * batch.readings[n, r]


@kernel
def line_jacobian(programmer: Programmer, batch: Batch, out: Floats) -> None:
    """Fill zeros of (windows, outputs, line size) with each prediction's derivatives."""
    by_terms = np.empty(programmer.terms.size)
    for n in range(len(out)):
        for o in range(out.shape[1]):
            by_terms[:] = 0.0
            _add_terms(by_terms, 1.0, batch.by_theta[o, n], batch.tangents[n])
            for i, slope in enumerate(to_lines(programmer, by_terms).ravel()):
                out[n, o, i] = slope
            _add_output(out[n, o], 1.0, batch, n, o)


@kernel
def pull_back(programmer: Programmer, weights: Floats, pulls: Floats, batch: Batch) -> Floats:
    """The gradient of sum(pulls * predictions), once the batch has been filled and read."""
    gradient, by_terms = np.zeros(len(weights)), np.zeros(programmer.terms.size)
    for n in range(len(pulls)):
        for o in range(pulls.shape[1]):
            _add_output(gradient, pulls[n, o], batch, n, o)
            _add_terms(by_terms, pulls[n, o], batch.by_theta[o, n], batch.tangents[n])
    to_weights(programmer, weights, to_lines(programmer, by_terms), gradient)
    return gradient
