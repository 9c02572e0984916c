"""Flying scans and charge jumps by the hundred, in simulated time: about three minutes.

python -m benchmarks.restless [accuracy] [jumps] [calm] [restless] [dead] [stepped] [fit]

The rack is that of `benchmarks.rehearsal`: 30 ms, 100 mV/s, steps of 2 mV, a noise of 0.03 e^2/h.
"""

import logging
import sys
import time
import tracemalloc

import numpy as np

from benchmarks.rehearsal import EPOCH, Rehearsal
from mesoq.batches import InOrder, Tabulated
from mesoq.errors import FaultError
from mesoq.instruments.readings import Readings
from mesoq.reservoir.device.calibrated import CalibratedDevice
from mesoq.reservoir.device.patterns import Grid, PatternChoice
from mesoq.reservoir.device.probe import Probe
from mesoq.reservoir.device.tables import measure_table

TOLERANCE = 0.05
TABLE = Grid(61, 2).offsets(np.full(4, 0.13), np.ones(4))


def rms(values):
    return float(np.sqrt(np.mean(np.square(values))))


def tabulated(rack):
    return measure_table(Probe.of(rack), TABLE, 2, np.random.default_rng(0))


def prepared(rack):
    """What default digits take on the rack: the calibration, and the table."""
    return CalibratedDevice.prepare(Probe.of(rack), PatternChoice())


def serpentine(points, span_V):
    """A map on two gates, as a sweep takes it."""
    volts = np.zeros((points, points, 4))
    volts[..., 0], volts[..., 1] = np.meshgrid(*[np.linspace(-span_V / 2, span_V / 2, points)] * 2)
    volts[1::2] = volts[1::2, ::-1]
    return volts.reshape(-1, 4)


def accuracy(samples=8):
    cases = {
        "nominal": {},
        "filter 10% slow": {"filter_error": 0.1},
        "filter 10% fast": {"filter_error": -0.1},
        "unmentioned lines of 30 ms": {"line_s": 0.03},
        "unmentioned lines of 100 ms": {"line_s": 0.1},
        "a noise of 0.002": {"noise": 0.002},
    }
    for name, options in cases.items():
        errors, seconds, noise = [], [], []
        for seed in range(samples):
            device = prepared(rack := Rehearsal(seed, **options))
            errors.append(rms(device.table.passes - rack.truth(device.volts)))
            seconds.append(rack.now)
            noise.append(device.table.noise)
        stepped = Rehearsal(0, knows_filter=False, **options)
        path = TABLE[stepped.short_path(TABLE, np.random.default_rng(0))[:1000]]
        error = rms(stepped.measure(path, InOrder()) - stepped.truth(path))
        print(
            f"{name}: a flown pass is off by {np.mean(errors):.4f} (at most {max(errors):.4f}), "
            f"a stepped one by {error:.4f}; noise found {np.mean(noise):.4f}; "
            f"{min(seconds):.0f} to {max(seconds):.0f} s"
        )


def jumps(count=200):
    """Jumps of 1.5 to 6 mV at any moment of a table's lines. A third go back after 30 s.

    Each changes the table as a whole by more than the tolerance. It leaves its trace only on the
    shorter side of it, where the change may be less.
    """
    rng, reported, near, errors = np.random.default_rng(1), [], [], []
    volts = np.tile(TABLE[Rehearsal().short_path(TABLE, rng)], (2, 1))
    flown_at = Readings.joined(list(Rehearsal().stream(volts, how=Tabulated(2)))).time - EPOCH
    while len(reported) < count:
        at = rng.uniform(flown_at.min(), flown_at.max())
        size = rng.choice([-1, 1]) * rng.uniform(0.0015, 0.006)
        returns = len(reported) % 3 == 2
        rack = Rehearsal(len(reported), jumps=[(at, size), *[(at + 30, -size)] * returns])
        change = rack.truth(volts + size) - rack.truth(volts)
        if rms(change) <= TOLERANCE:
            continue
        shifted = rack.offset(flown_at) != 0
        shorter = shifted if shifted.mean() < 0.5 else ~shifted
        table = tabulated(rack)
        times = rack.reported("jump")
        reported.append(bool(times))
        near += [min(abs(np.subtract(times, at)))] if times else []
        errors.append(rms(table.passes - rack.truth(TABLE)))
        if not times:
            print(
                f"  missed: {1e3 * size:+.1f} mV at {at:.0f} s; {shorter.mean():.1%} of the "
                f"values lie on its shorter side, and changed by {rms(change[shorter]):.3f}"
            )
    print(
        f"jumps: {sum(reported)} of {count} reported, half of them within {np.median(near):.1f} s; "
        f"the tables are off by {np.mean(errors):.4f} (at most {max(errors):.4f})"
    )


def calm(count=100):
    events = []
    for seed in range(count):
        prepared(rack := Rehearsal(1000 + seed))
        events.append(rack.events)
        for _, message, _ in rack.events:
            print(f"  sample {1000 + seed}: {message}")
    print(f"calm: {sum(map(bool, events))} of {count} runs raise an alarm")


def restless(count=20):
    """12 jumps of 5 mV an hour, and a drift of 2 mV an hour."""
    ratios, errors = [], []
    for seed in range(count):
        rng = np.random.default_rng([seed, 2])
        moments = np.cumsum(rng.exponential(300, 60))
        seeded = list(zip(moments, rng.choice([-0.005, 0.005], 60), strict=True))
        prepared(still := Rehearsal(seed))
        try:
            device = prepared(rack := Rehearsal(seed, jumps=seeded, drift_per_h=0.002))
        except FaultError:
            continue
        ratios.append(rack.now / still.now)
        errors.append(rms(device.table.passes - rack.truth(device.volts)))
    print(
        f"restless: {len(ratios)} of {count} runs finish, in {np.mean(ratios):.2f} times the calm "
        f"time (at most {max(ratios):.2f}); the tables are off by {np.median(errors):.4f}"
    )


def dead_signal(kind, seed):
    """A conductance that ignores the gates."""
    rng = np.random.default_rng([seed, 3])
    phase, hertz = rng.uniform(0, 7), np.exp(rng.uniform(np.log(0.05), np.log(3)))
    wander = {
        "white noise": lambda seconds: 0 * seconds,
        "drift": lambda seconds: 0.05 * seconds / 300,
        "hum": lambda seconds: 0.05 * np.sin(2 * np.pi * hertz * seconds + phase),
    }[kind]
    return lambda volts, seconds: 46 + wander(seconds)


def dead(count=20):
    """A table that does not respond is flat, so the readout gets fresh noise and nothing else."""
    for kind in ("white noise", "drift", "hum"):
        responds = flown = 0
        for seed in range(count):
            table = tabulated(Rehearsal(seed, signal=dead_signal(kind, seed)))
            responds, flown = responds + table.responds, flown + (table.reading_noise is not None)
        print(f"dead, with {kind}: {responds} of {count} tables respond; {flown} were flown")


def stepped(count=20):
    """600 scattered patterns on four gates, which repeat nothing and predict nothing."""
    cases = {
        "calm": lambda rng, end: [],
        "5 mV for good": lambda rng, end: [(rng.uniform(0.03, 0.97) * end, 0.005)],
        "5 mV and back": lambda rng, end: [(end / 6, 0.005), (5 * end / 6, -0.005)],
        "5 mV for 30 s": lambda rng, end: [
            (at := rng.uniform(0, end - 40), 0.005),
            (at + 30, -0.005),
        ],
    }
    volts = np.random.default_rng(0).uniform(-0.05, 0.05, (600, 4))
    volts = volts[Rehearsal().short_path(volts, np.random.default_rng(0))]
    plain = Rehearsal().estimate(volts, InOrder())
    for noise in (0.03, 0.002):
        for name, seeded in cases.items():
            reported, ratios = 0, []
            for seed in range(count):
                rack = Rehearsal(
                    seed, noise=noise, jumps=seeded(np.random.default_rng(seed), plain)
                )
                rack.measure(volts)
                reported += bool(rack.reported("jump"))
                ratios.append(rack.now / plain)
            print(
                f"stepped at a noise of {noise}, {name}: {reported} of {count} reported, "
                f"in {np.mean(ratios):.2f} times the time without checks"
            )


def fit():
    """The processor's time includes the simulated sample's."""
    for points in (101, 320, 1000):
        volts, rack = serpentine(points, 0.27), Rehearsal()
        began = time.process_time()
        error = rms(rack.measure(volts, InOrder(("g2", "g1"), fly=True)) - rack.truth(volts))
        seconds = time.process_time() - began
        tracemalloc.start()
        Rehearsal().measure(volts, InOrder(("g2", "g1"), fly=True))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(
            f"a {points} x {points} map: {rack.now:.0f} s on the rack, "
            f"{Rehearsal().estimate(volts, InOrder()) / rack.now:.1f} times faster than stepping, "
            f"off by {error:.4f}; {seconds:.2f} s to compute ({seconds / rack.now:.2%}), "
            f"{peak / 1e6:.0f} MB"
        )


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    for part in sys.argv[1:] or ("accuracy", "jumps", "calm", "restless", "dead", "stepped", "fit"):
        globals()[part]()
