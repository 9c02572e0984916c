"""The wire against the dense NumPy star product: python -m benchmarks.wire"""

import time

import numba
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.timing import best_of
from mesoq.instruments import open_conductor
from mesoq.procedures.papers.transport_curves import COHERENCE, word_patterns
from mesoq.simulators import Wire
from tests.simulators.wire.star_product import dense_conductance, dense_in_field, dense_terminals

SIZES = [(30, n) for n in (10, 17, 25, 28, 29, 50, 100, 1000)] + [(100, 30), (8, 200), (13, 7)]


def patterns(count, gates=4):
    return np.random.default_rng(0).uniform(-0.4, 0.4, (count, gates))


def against_dense(modes, impurities):
    wire = Wire(modes, impurities, mean_free_path=max(100 / 3, modes))
    many, few = patterns(400_000 // impurities), patterns(1 + 200 // impurities)
    ours, dense = best_of(
        5,
        lambda: wire.conductance(many),
        lambda: dense_conductance(wire.phases(few), wire.mean_free_path),
    )
    ours, dense = ours / len(many), dense / len(few)
    print(
        f"{modes:3} modes, {impurities:4} impurities: {1e6 * ours:7.2f} us a pattern, "
        f"dense {1e3 * dense:6.2f} ms: {dense / ours:,.0f} times"
    )


def in_a_field(modes, impurities):
    wire = Wire(modes, impurities, mean_free_path=max(100 / 3, modes))
    many, few = patterns(200_000 // impurities), patterns(1 + 200 // impurities)
    ours, dense = best_of(
        5,
        lambda: wire.conductance(many, field_T=0.5),
        lambda: dense_in_field(wire, few, 0.5),
        clock=time.process_time,
    )
    ours, dense = ours / len(many), dense / len(few)
    print(
        f"{modes:3} modes, {impurities:4} impurities at 0.5 T: {1e6 * ours:7.2f} us a pattern, "
        f"dense {1e3 * dense:6.2f} ms: {dense / ours:,.0f} times"
    )


def terminals(modes, impurities, field_T):
    wire = Wire(modes, impurities, mean_free_path=max(100 / 3, modes), terminals=3)
    many, few = patterns(100_000 // impurities), patterns(1 + 200 // impurities)
    ours, dense = best_of(
        5,
        lambda: wire.terminal_conductances(many, field_T=field_T),
        lambda: dense_terminals(wire, few, field_T),
        clock=time.process_time,
    )
    ours, dense = ours / len(many), dense / len(few)
    error = wire.terminal_conductances(few, field_T=field_T) - dense_terminals(wire, few, field_T)
    print(
        f"{modes:3} modes, {impurities:4} impurities, 3 terminals at {field_T} T: "
        f"{1e6 * ours:7.2f} us a pattern: {dense / ours:,.0f} times, within {abs(error).max():.0e}"
    )


def decoherence():
    volts, length = word_patterns(11)[1], Wire(gates=2).length
    wires = [Wire(gates=2, coherence_length=share * length) for share in COHERENCE.values()]
    phases = wires[0].phases(volts)
    ours, dense = best_of(
        3,
        lambda: [wire.conductance(volts) for wire in wires],
        lambda: dense_conductance(phases, 100 / 3),
    )
    tenfold = Wire(gates=2, coherence_length=length, members=20_000)
    usual, large = best_of(
        3, lambda: wires[1].conductance(volts), lambda: tenfold.conductance(volts)
    )
    print(
        f"Decoherence: {dense * 2000 * len(wires) / ours:,.0f} times the dense form; "
        f"ten times the members take {large / usual:.1f} times as long"
    )


def cores(most):
    wire, volts = Wire(), patterns(1_000_000)

    def with_threads(count):
        numba.set_num_threads(count)
        wire.conductance(volts)

    one, several = best_of(5, lambda: with_threads(1), lambda: with_threads(most))
    with open_conductor() as conductor:
        bare, guarded = best_of(
            5, lambda: wire.conductance(volts), lambda: conductor.measure(volts)
        )
    print(
        f"{most} cores: {one / several:.2f} times one. "
        f"With the guard and noise: {guarded / bare:.2f} times as long"
    )


if __name__ == "__main__":
    available = numba.get_num_threads()
    numba.set_num_threads(1)
    with threadpool_limits(1):
        for size in SIZES:
            against_dense(*size)
        for size in [(30, 10), (30, 28), (30, 100), (100, 30), (8, 200)]:
            in_a_field(*size)
        for size in [(30, 10), (30, 28), (30, 100)]:
            terminals(*size, 0.0)
            terminals(*size, 0.5)
        decoherence()
    cores(available)
