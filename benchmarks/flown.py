"""Flown sweeps and tables of awkward samples, in simulated time, under `benchmarks.judge`.

python -m benchmarks.flown [COUNT] [FIRST SEED]
"""

import logging
import sys
from collections import defaultdict
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.special import expit

from benchmarks.judge import wrongs
from benchmarks.rehearsal import Rehearsal
from mesoq.batches import How, InOrder, Tabulated
from mesoq.instruments.readings import Readings, Status
from mesoq.simulators import Wire
from mesoq.simulators.dot import Dot

SAMPLES = ("wire", "pinch-off", "sharp steps", "narrow peaks", "dot")
UNSETTLED = 0.01  # of the step from the reading before, as in a stepped batch


@dataclass
class Case:
    sample: str
    rack: Rehearsal
    volts: np.ndarray
    how: How


def draw_sample(name, rng, seed):
    """Its conductance for two gates, and the middle and the span of the voltages to scan."""
    wire = Wire(gates=2, seed=seed, pinch_off=-0.6 if name == "pinch-off" else None)
    span = rng.uniform(0.1, 0.4)
    if name == "pinch-off":
        return wire.conductance, rng.uniform(-0.6, -0.4), rng.uniform(0.3, 0.8)
    if name == "wire":
        return wire.conductance, 0.0, span
    if name == "dot":
        dot = Dot(2, seed)
        return lambda volts: dot.signals(volts)[:, 0], -0.5, span
    angle = rng.choice([0, np.pi / 2, rng.uniform(0, np.pi)])
    places = rng.uniform(-span / 2, span / 2, rng.integers(1, 5))
    width = np.exp(rng.uniform(np.log(5e-4), np.log(5e-3)))
    height = np.exp(rng.uniform(np.log(0.2), np.log(4)))

    def signal(volts):
        rising = expit(((volts @ [np.cos(angle), np.sin(angle)])[:, None] - places) / width)
        shapes = rising if name == "sharp steps" else 4 * rising * (1 - rising)
        return 5 + 3 * volts.sum(axis=1) + height * shapes.sum(axis=1)

    return signal, 0.0, span


def draw_case(seed):
    rng, sample = np.random.default_rng([seed, 11]), SAMPLES[seed % len(SAMPLES)]
    signal, middle, span = draw_sample(sample, rng, seed)
    tau, slew = [(0.03, 0.1), (0.01, 2.0), (0.1, 0.5)][rng.integers(3)]
    rack = Rehearsal(
        seed,
        gates=2,
        noise=rng.choice([0.002, 0.01, 0.03]),
        filter_error=rng.choice([0, 0, 0.1, -0.1]),
        hysteresis=rng.choice([0, 0, 5e-4, 2e-3]),
        signal=lambda volts, seconds: signal(volts),
        tau=tau,
        slew=slew,
        step=rng.choice([0.002, 0.01]),
    )
    kind, points = rng.choice(["curve", "map", "table", "curves"]), rng.choice([13, 21, 41, 61])
    if kind.startswith("curve"):
        line = middle + span * np.linspace(0.5, -0.5, 2 * points - 1)
        volts = np.column_stack([line, np.full(len(line), middle / 2)])
    else:
        line = middle + span * np.linspace(0.5, -0.5, points)
        volts = np.stack(np.meshgrid(line, line), axis=-1)
        volts[1::2] = volts[1::2, ::-1]
        volts = volts.reshape(-1, 2)
    if kind in ("table", "curves"):
        return Case(sample, rack, np.vstack([volts, volts[::-1]]), Tabulated(2))
    return Case(sample, rack, volts, InOrder(("g2", "g1")[kind == "curve" :], fly=True))


def slack_of(rack, volts):
    """What a stepped reading may be off by too: backlash, and the rest of the step before."""
    truth, play = rack.truth(volts), rack.hysteresis / 2
    corners = product((-play, 0, play), repeat=volts.shape[1])
    backlash = np.max([abs(rack.truth(volts + corner) - truth) for corner in corners], axis=0)
    # A filter that is 10% slow has twice as much left after the usual wait.
    return backlash + 2 * UNSETTLED * np.abs(np.diff(truth, prepend=rack.truth(0 * volts[:1])))


def judged(case):
    """The readings, and what is wrong with them."""
    rack, volts = case.rack, case.volts
    readings = Readings.joined(list(rack.stream(volts, how=case.how)))
    slack = slack_of(rack, volts)
    return readings, wrongs(readings.conductance, rack.truth(volts), rack.noise, slack=slack)


def campaign(count=200, first=0):
    rows = defaultdict(list)
    for seed in range(first, first + count):
        case = draw_case(seed)
        stepping_s = case.rack.estimate(case.volts, InOrder())
        readings, found = judged(case)
        fitted, jumps = np.mean(readings.status == Status.FITTED), case.rack.reported("jump")
        seconds = case.rack.now / stepping_s
        rows[case.sample].append([bool(found), bool(jumps), fitted == 1, fitted == 0, seconds])
        if found or jumps:
            what = f"{case.sample}, {len(readings)} values, {fitted:.0%} of them fitted"
            print(f"  seed {seed}, {what}: {found}; {len(jumps)} jumps are marked")
    for sample, row in rows.items():
        wrong, jumps, flown, stepped = np.sum(row, axis=0)[:4].astype(int)
        print(
            f"{sample}: {wrong} of {len(row)} wrong, {jumps} with a jump marked; {flown} flown, "
            f"{len(row) - flown - stepped} partly stepped, {stepped} stepped; "
            f"{np.median(row, axis=0)[4]:.2f} of the time of stepping (median)"
        )


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    campaign(*map(int, sys.argv[1:]))
