"""Flying scans and charge jumps by the hundred, in simulated time: about three minutes.

python -m benchmarks.restless [PART ...]

The parts are accuracy, jumps, calm, restless, dead, stepped, floor, late, dot and fit.

The rack is that of `benchmarks.rehearsal`: 30 ms, 100 mV/s, steps of 2 mV, a noise of 0.03 e^2/h.
"""

import logging
import sys
import time
import tracemalloc
from collections import Counter
from contextlib import suppress

import numpy as np

from benchmarks.judge import wrongs
from benchmarks.rehearsal import EPOCH, SLEW, Rehearsal
from mesoq.batches import SCATTERED, InOrder, Tabulated
from mesoq.errors import FaultError
from mesoq.instruments.readings import Readings
from mesoq.reservoir.device.calibrated import CalibratedDevice
from mesoq.reservoir.device.patterns import Grid, PatternChoice
from mesoq.reservoir.device.probe import Probe
from mesoq.reservoir.device.tables import measure_table
from mesoq.simulators.dot import MIDDLE_V, Dot
from mesoq.simulators.slow_noise import SlowNoise

TOLERANCE = 0.05
FLOWN_MAP = InOrder(("g2", "g1"), fly=True)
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


def jumps(count=200, first=31000):
    """Jumps of 1.5 to 6 mV at any moment of a table's lines. A third go back after 30 s.

    Each changes the table as a whole by more than the tolerance. It leaves its trace only on the
    shorter side of it, where the change may be less.
    """
    rng, reported, near, errors = np.random.default_rng(first), [], [], []
    volts = np.tile(TABLE[Rehearsal().short_path(TABLE, rng)], (2, 1))
    flown_at = Readings.joined(list(Rehearsal().stream(volts, how=Tabulated(2)))).time - EPOCH
    while len(reported) < count:
        at = rng.uniform(flown_at.min(), flown_at.max())
        size = rng.choice([-1, 1]) * rng.uniform(0.0015, 0.006)
        returns = len(reported) % 3 == 2
        rack = Rehearsal(first + len(reported), jumps=[(at, size), *[(at + 30, -size)] * returns])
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
                f"values lie on its shorter side, and changed by {rms(change[shorter]):.3f}; "
                f"events: {[kind for kind, _, _ in rack.events]}"
            )
    print(
        f"jumps: {sum(reported)} of {count} reported, half of them within {np.median(near):.1f} s; "
        f"the tables are off by {np.mean(errors):.4f} (at most {max(errors):.4f})"
    )


def calm(count=100, first=31000):
    events, seconds = [], []
    for seed in range(first, first + count):
        prepared(rack := Rehearsal(seed))
        events.append({kind for kind, _, _ in rack.events})
        seconds.append(rack.now)
        for _, message, _ in rack.events:
            print(f"  sample {seed}: {message}")
    print(
        f"calm: {sum(bool(kinds - {'stepping'}) for kinds in events)} of {count} runs raise an "
        f"alarm, and {sum('stepping' in kinds for kinds in events)} step some values; "
        f"they take {np.mean(seconds):.0f} s (at most {max(seconds):.0f})"
    )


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


def floor(count=20):
    """1,000 patterns of a table, against their ramps and their settling alone."""
    volts = TABLE[Rehearsal().short_path(TABLE, np.random.default_rng(0))][:1000]
    volts = volts - volts[0]
    least = np.abs(np.diff(volts, axis=0)).max(axis=1).sum() / SLEW
    least += len(volts) * Rehearsal().settling_time()
    ratios = []
    for seed in range(count):
        rack = Rehearsal(seed, knows_filter=False)
        rack.measure(volts)
        ratios.append(rack.now / least)
    print(f"floor: checked, they take {np.mean(ratios):.3f} of it (at most {max(ratios):.3f})")


def on_a_late_computer(seed, late_s):
    """A table and a map, on a rack as quick as the tutorial's. Gives the rack and wrongs."""
    rack = Rehearsal(seed, noise=0.002, tau=0.001, slew=10, step=0.01, late_s=late_s)
    table, found = np.tile(serpentine(49, 0.2), (2, 1)), []
    for batch, how in ((table, Tabulated(2)), (serpentine(21, 0.1), FLOWN_MAP)):
        found += wrongs(rack.measure(batch, how), rack.truth(batch), rack.noise)
    return rack, found


def late(count=10):
    for late_s in (0.001, 0.005, 0.03):
        runs = [on_a_late_computer(seed, late_s) for seed in range(count)]
        print(
            f"late by {1e3 * late_s:g} ms in half of the steps: "
            f"{sum(bool(rack.reported('jump')) for rack, _ in runs)} of {count} runs report a "
            f"jump, {sum(bool(rack.reported('stepping')) for rack, _ in runs)} step, "
            f"{sum(bool(found) for _, found in runs)} have a wrong value"
        )


def dot_rack(seed, fluctuator_V, **options):
    """The dot, with 1/f noise, backlash, and a fluctuator that hops once in 300 readings."""
    sample = Dot(8, seed)
    return Rehearsal(
        seed,
        gates=8,
        noise=0.01,
        hysteresis=5e-4,
        signal=lambda volts, _: sample.signals(volts + MIDDLE_V)[:, 0],
        slow=SlowNoise(8, seed, 2e-4, fluctuator_V, seed % 8, 300),
        **options,
    )


def dot(count=20):
    """A flown table on two of its gates, and then 600 stepped patterns within it."""
    table = Grid(61, 2).offsets(np.full(2, 0.06), np.ones(2))
    scattered = np.random.default_rng(0).uniform(-0.06, 0.06, (600, 2))
    scattered = scattered[Rehearsal().short_path(scattered, np.random.default_rng(0))]
    batches = [(np.tile(table, (2, 1)), Tabulated(2)), (scattered, SCATTERED)]
    batches = [(np.pad(volts, [(0, 0), (0, 6)]), how) for volts, how in batches]
    for fluctuator_V in (0.002, 0.006):
        ratios, events = [], Counter()
        for seed in range(count):
            rack = dot_rack(seed, fluctuator_V)
            planned = sum(rack.estimate(*batch) for batch in batches)
            with suppress(FaultError):
                for batch in batches:
                    rack.measure(*batch)
                ratios.append(rack.now / planned)
            events.update({kind for kind, _, _ in rack.events})
        print(
            f"dot with a fluctuator of {1e3 * fluctuator_V:g} mV: {len(ratios)} of {count} runs "
            f"finish, in {np.mean(ratios):.2f} times the planned time (at most {max(ratios):.2f}); "
            f"runs with events: {dict(events)}"
        )


def fit():
    """The processor's time includes the simulated sample's."""
    for points in (101, 320, 1000):
        volts, rack = serpentine(points, 0.27), Rehearsal()
        began = time.process_time()
        error = rms(rack.measure(volts, FLOWN_MAP) - rack.truth(volts))
        seconds = time.process_time() - began
        tracemalloc.start()
        Rehearsal().measure(volts, FLOWN_MAP)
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
    parts = accuracy, jumps, calm, restless, dead, stepped, floor, late, dot, fit
    for part in [globals()[name] for name in sys.argv[1:]] or parts:
        part()
