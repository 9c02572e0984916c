"""A rack in simulated time, under the real acquisition code, for campaigns of hundreds of runs.

It has its own model of the filter, and plays each block at once, with the pauses that a computer
leaves between its steps. The guard and the drivers are left out; the virtual cryostat has those.
"""

from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest import mock

import numpy as np
from numba import njit
from scipy.signal import lfilter
from scipy.special import gammainccinv

from mesoq.batches import SCATTERED
from mesoq.instruments.acquisition import rack
from mesoq.instruments.acquisition.batch import Acquisition
from mesoq.instruments.acquisition.ordering import short_path
from mesoq.instruments.blocks import ListLimits, Response, Trace
from mesoq.instruments.guard import clock
from mesoq.instruments.guard.ramps import RampLimits
from mesoq.instruments.readings import Ledger, Reading, Readings
from mesoq.instruments.station.settings import References
from mesoq.simulators import Wire

TAU, POLES, SLEW, STEP = 0.03, 4, 0.1, 0.002
TALK_S = 0.0006  # from one step to the next, beyond the slew limit
EPOCH = 1.8e9


class Rehearsal:
    """A jump is (seconds, volts on every gate). ``signal(volts, seconds)`` replaces the wire.

    It may give further columns, for the ``channels``: a dict of each one's noise. ``slow`` is a
    ``SlowNoise``. A computer that is ``late_s`` loses that time, on average, in half of its steps.
    """

    paths_are_final = False

    def __init__(
        self,
        seed=0,
        gates=4,
        noise=0.03,
        filter_error=0.0,
        line_s=0.0,
        hysteresis=0.0,
        drift_per_h=0.0,
        jumps=(),
        signal=None,
        knows_filter=True,
        tau=TAU,
        slew=SLEW,
        step=STEP,
        channels=(),
        slow=None,
        late_s=0.0,
        **references,
    ):
        self.wire, self.rng = Wire(gates=gates, seed=seed), np.random.default_rng([seed, 7])
        self.noise, self.tau, self.line_s = noise, tau * (1 + filter_error), line_s
        self.nominal_tau, self.slew, self.step = tau, slew, step
        self.channels, self.slow, self.late_s = dict(channels), slow, late_s
        self.hysteresis, self.drift_per_h, self.jumps = hysteresis, drift_per_h, list(jumps)
        self.signal, self.knows_filter = signal, knows_filter
        self.operating_point, self.swing = np.zeros(gates), np.full(gates, 0.4)
        self.limits = SimpleNamespace(names=tuple(f"g{n + 1}" for n in range(gates)))
        self.settings = SimpleNamespace(references=References(**references))
        self.ramp_limits = RampLimits(*np.outer([step, slew, 2e-5], np.ones(gates)))
        self.shielded, self.axes, self.events, self.flight = self, {}, [], None
        self.now, self.readings = 0.0, 0
        self.volts, self._lagged, self._felt = np.zeros((3, gates))
        self._stages = np.tile(self.signals(self.volts[None]), (POLES, 1))
        self._acquisition = Acquisition(self)

    def offset(self, seconds):
        jumped = sum(volts * (seconds >= at) for at, volts in self.jumps)
        return jumped + self.drift_per_h * seconds / 3600

    def truth(self, volts, seconds=None):
        return self.signals(volts, seconds)[:, 0]

    def signals(self, volts, seconds=None):
        seconds = np.broadcast_to(self.now if seconds is None else seconds, len(volts))
        shifted = volts + self.offset(seconds)[:, None]
        values = self.signal(shifted, seconds) if self.signal else self.wire.conductance(shifted)
        return values.reshape(len(volts), -1)

    def stream(self, volts, start=0, how=SCATTERED, ledger=None):
        with self._in_own_time():
            yield from self._acquisition.chunks(np.array(volts, float), start, how, ledger)

    def measure(self, volts, how=SCATTERED):
        return Readings.joined(list(self.stream(volts, 0, how))).conductance

    def require_channels(self, names):
        assert set(names) <= self.channels.keys()

    def measure_channels(self, volts, channels, how=SCATTERED):
        chunks = self.stream(volts, 0, how, Ledger(channels=channels))
        return Readings.joined(list(chunks)).signals(channels)

    def estimate(self, volts, how=SCATTERED):
        with self._in_own_time():
            return self._acquisition.seconds(np.array(volts, float), how)

    def short_path(self, volts, rng):
        return short_path(volts / self.slew, rng)

    def reported(self, kind):
        """The times of the events of this kind."""
        return [at - EPOCH for its_kind, _, at in self.events if its_kind == kind]

    @contextmanager
    def _in_own_time(self):
        wall = SimpleNamespace(time=lambda: EPOCH + self.now)
        with (
            mock.patch.object(clock, "now", lambda: self.now),
            mock.patch.object(rack, "time", wall),
        ):
            yield

    # What follows is what the acquisition code asks of a guarded conductor.

    def record(self, kind, message, time=None):
        self.events.append((kind, message, time or EPOCH + self.now))

    def measuring(self):
        return ExitStack()

    def position(self):
        return self.volts

    def require_at(self, volts):
        assert np.array_equal(volts, self.volts)

    def response(self):
        return Response(self.nominal_tau, POLES) if self.knows_filter else None

    def list_limits(self):
        return ListLimits(0.005, 2**16, 3.0, 0.0) if self.knows_filter else None

    def settling_time(self):
        return self.nominal_tau * float(gammainccinv(POLES, 0.01))

    def reading_share(self):
        return 0.0

    def travel_seconds(self, visits):
        return np.abs(np.diff(visits, axis=0)).max(axis=1) / self.slew

    def go_to(self, volts):
        steps = int(np.ceil(np.abs(volts - self.volts).max() / self.step))
        if steps:
            seconds = self.travel_seconds(np.array([self.volts, volts]))[0]
            self._hold(np.linspace(self.volts, volts, steps + 1)[1:], seconds / steps)

    def wait_until(self, deadline):
        if deadline > self.now:
            self._hold(np.tile(self.volts, (8, 1)), (deadline - self.now) / 8)

    def read_out(self):
        self.readings += 1
        return Reading(self._stages[-1, 0], self._by_channel(self._stages[-1]))

    def play(self, block):
        steps = np.abs(np.diff(block.volts, axis=0))
        assert (abs(block.volts[0] - self.volts) <= self.ramp_limits.resolution).all()
        assert (steps <= self.step).all()
        assert (steps <= self.slew * block.dwell_s).all()
        dwell_s = block.dwell_s + TALK_S
        count = len(block.volts)
        if not self.late_s:
            moved_at = self.now + dwell_s * np.arange(count)
            seen = self._hold(block.volts, dwell_s)
            return Trace(moved_at, moved_at + dwell_s, seen[:, 0], self._by_channel(seen.T))
        # In quarters of a dwell. The computer cannot tell where in a pause a step fell.
        pauses = self.rng.exponential(4 * self.late_s / dwell_s, count) * (
            self.rng.random(count) < 0.5
        )
        quarters = 4 + np.rint(pauses).astype(int)
        ends = self.now + dwell_s / 4 * np.cumsum(quarters)
        unsure_s = (quarters - 4) * dwell_s / 4 * self.rng.random(count)
        moved_at = ends - quarters * dwell_s / 4 + unsure_s
        seen = self._hold(np.repeat(block.volts, quarters, axis=0), dwell_s / 4)
        seen = seen[np.cumsum(quarters) - 1]
        return Trace(moved_at, ends, seen[:, 0], self._by_channel(seen.T))

    def _by_channel(self, columns):
        return dict(zip(self.channels, columns[1:], strict=True))

    def _hold(self, rows, dwell_s):
        """Apply each row for the dwell, and return the filters' outputs at the end of each."""
        pieces = int(np.ceil(4 * dwell_s / self.nominal_tau))
        volts, seconds = np.repeat(rows, pieces, axis=0), dwell_s / pieces
        if self.line_s:
            kept = np.exp(-seconds / self.line_s)
            ends = lfilter([1 - kept], [1, -kept], volts, axis=0, zi=kept * self._lagged[None])[0]
            volts, self._lagged = (np.vstack([self._lagged, ends[:-1]]) + ends) / 2, ends[-1]
        if self.hysteresis:
            _through_backlash(volts, self._felt, self.hysteresis / 2)
        if self.slow:
            volts = volts + self.slow.advance(np.full(len(volts), seconds / self.settling_time()))
        signal = self.signals(volts, self.now + seconds * (np.arange(len(volts)) + 0.5))
        # White noise before a filter of bandwidth 5 / (64 tau).
        noise = np.array([self.noise, *self.channels.values()])
        signal = signal + self.rng.normal(
            0, noise / np.sqrt(seconds * 5 / 32 / self.tau), signal.shape
        )
        kept = np.exp(-seconds / self.tau)
        for pole, before in enumerate(self._stages):
            ends = lfilter([1 - kept], [1, -kept], signal, axis=0, zi=kept * before[None])[0]
            signal, self._stages[pole] = (np.vstack([before, ends[:-1]]) + ends) / 2, ends[-1]
        self.volts, self.now = rows[-1].copy(), self.now + dwell_s * len(rows)
        return ends[pieces - 1 :: pieces]


@njit(cache=True)
def _through_backlash(volts, felt, play):
    """Replace each row by what the sample feels, which follows only once it is pushed."""
    for row in volts:
        for gate in range(len(row)):
            felt[gate] = min(max(felt[gate], row[gate] - play), row[gate] + play)
            row[gate] = felt[gate]
