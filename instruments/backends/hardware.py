"""The backend for anything that moves. It puts the guard between the user and the instruments."""

import atexit
import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, cast

import numpy as np
from numpy.typing import ArrayLike
from qcodes.instrument import Instrument

from mesoq.batches import SCATTERED, How
from mesoq.errors import FaultError, InputError, MesoqError
from mesoq.files import Json
from mesoq.instruments.acquisition.batch import Acquisition
from mesoq.instruments.acquisition.rack import settled_reading
from mesoq.instruments.backend import ConductorBackend
from mesoq.instruments.backends.implementation import Implementation
from mesoq.instruments.blocks import Block, Trace
from mesoq.instruments.guard import clock
from mesoq.instruments.guard.custody import Custody
from mesoq.instruments.guard.guard import Guard
from mesoq.instruments.guard.keeper import Keeper
from mesoq.instruments.guard.lifecycle import Role
from mesoq.instruments.guard.paths import PathChecker
from mesoq.instruments.guard.ramps import RampLimits, Talk, travel_seconds
from mesoq.instruments.guard.signals import catching_signals, require_caught
from mesoq.instruments.guard.threads import Callback, start_thread
from mesoq.instruments.guard.turns import Shield
from mesoq.instruments.opening import remember
from mesoq.instruments.readings import Ledger, Reading, Readings, Spoiled
from mesoq.instruments.station.file import StationFile
from mesoq.instruments.station.qcodes_internals import replaced
from mesoq.instruments.station.schema import Problems, Strict
from mesoq.instruments.station.settings import HardwareSettings, RampedGate
from mesoq.typing import Floats, Integers

_CONDITIONS_S = 5.0
_WRITE_S = 5e-4  # what a write adds to its read-back: it waits for no reply
_DRIVER_MODULES = ("qcodes.instrument_drivers.", "qcodes_contrib_drivers.", "pyvisa_py")
# The settings that have no part in protecting a live gate.
_NO_PROTECTION: dict[str, Any] = {
    **dict.fromkeys(("sample", "cooldown", "references", "readout", "channels", "trigger"), True),
    "gates": {"__all__": {"operating_point_V", "swing_V"}},
}


class HardwareConductor(Implementation, ConductorBackend):
    """A conductor behind real instruments. Subclass it, and write ``Implementation``'s methods."""

    Settings: ClassVar[type[Strict]] = HardwareSettings[RampedGate]
    moves_hardware = True
    has_watcher = True  # whether a watcher process stands by while gates are live

    _shares_instruments = False  # whether two conductors of one process can use one instrument
    __process = 0

    def __init__(self, name: str, *, keeper: Keeper | None = None, **init: Any) -> None:
        """A ``keeper`` opens the rack only to keep a charge that another conductor has made."""
        super().__init__(name, **init)
        self.__process = os.getpid()
        self._role = keeper.role if keeper else Role.OWNER
        with ExitStack() as opened:
            opened.callback(self._events.close)
            custody = Custody(self._events)
            if not keeper:
                opened.enter_context(catching_signals())
                if self.settings.on_exit == "park":
                    require_caught()
                opened.callback(custody.close)
                custody.open(self.__about_unopened())
            self.connect(opened)
            self.interlocks = self.make_interlocks()
            self._add_axes(self.make_axes())
            self.__checker = checker = PathChecker(
                self.limits, self.settings.gates, self.axes.values()
            )
            self._stepped = checker.limits.names
            self.ramp_limits = RampLimits(*(column[: len(self.gates)] for column in checker.ramps))
            shield = Shield(self, one_at_a_time=self.source_of(0) is None)
            self.shielded = cast(Implementation, shield)
            self.__tries_a_reading = (
                type(self).reading_problems is not Implementation.reading_problems
            )
            self.__acquisition = Acquisition(self)
            guard_for = partial(Guard, shield, checker, self._stop_if_asked, custody.take_charge)
            if keeper:
                self._guard = guard_for(keeper)
                opened.callback(self._guard.stand_down)
            else:
                self._guard = custody.guard(*self.__about_and_orders(), guard_for)
                opened.callback(custody.hand_over)
                self.__close_before_its_drivers(opened)
            if not self.tolerant:
                for output in range(len(self._stepped)):
                    self._guard.motion.learn(output)
            self._on_close = opened.pop_all()
        if not keeper:
            atexit.register(self.close)  # now, so that it runs before PyVISA closes every session
            if not init.get("station"):  # QCoDeS has loaded it
                remember(self)

    @classmethod
    def wiring_of(cls, station: StationFile, settings: Any) -> tuple[set[str], dict[str, str]]:
        """What a conductor with these settings would lock, and its wires. Nothing is opened."""
        unopened = cls.__new__(cls)
        vars(unopened).update(station=station, settings=settings)
        return set(unopened.resources()), unopened.wires()

    def close(self) -> None:
        """Leave the declared state, if anything was written, and let go of the rack.

        1. The exit policy runs.
        2. The gates are kept until a watcher is ready for them, and the guard stands down.
        3. The instruments are closed, upon which the watcher takes over.
        4. The rack is unlocked.
        """
        if self.__process not in (0, os.getpid()):  # a forked child has none of the rack
            return
        atexit.unregister(self.close)
        with ExitStack() as last:
            last.callback(super().close)
            if opened := vars(self).pop("_on_close", None):
                last.push(opened)  # steps 2 to 4
                if self._role is Role.OWNER:
                    self._guard.close()

    # What a user calls

    def rehearse(self, volts: ArrayLike, how: How = SCATTERED) -> float:
        """Check the limits and the rack, and return the seconds that the batch needs."""
        patterns = self._checked(volts, to_write=False)
        began = clock.now()
        with self._guard.lock:  # the batch will check the rack again, so this counts as its time
            # Once armed, a tripped interlock must take its action, which the next move sees to.
            self._refuse(self._obstacles() if self._guard.written else self.problems())
        return clock.now() - began + self.__acquisition.seconds(patterns, how)

    def stream(
        self, volts: ArrayLike, start: int = 0, how: How = SCATTERED, ledger: Ledger | None = None
    ) -> Iterator[Readings]:
        """Check the whole batch now, then yield its readings from ``start`` on, in chunks."""
        return self.__acquisition.chunks(self._checked(volts), start, how, ledger)

    def park(self) -> None:
        """Bring every gate to its ``park_V``, whatever the interlocks say."""
        with self._working() as guard:
            guard.park()

    def stay(self) -> None:
        """Leave the gates where they stand on closing, unless they are moved again."""
        self._require_open()
        self._guard.stay()

    def finish(self) -> None:
        """Run the exit policy now, and stay open. Raises if a gate could not be parked."""
        if self._is_open:
            with self._guard.lock:
                self._guard.leave()

    def announce(
        self,
        run: str | PathLike[str] | None = None,
        progress: str | None = None,
        recorder: str | None = None,
    ) -> None:
        """Say what ``mesoq status`` shows of the work, and who records the watcher's events."""
        if self._is_open:
            folder = run and str(Path(run).absolute())
            given = {"run": folder, "progress": progress and progress[:200], "recorder": recorder}
            self._guard.keeper.note(
                **{key: text for key, text in given.items() if text is not None}
            )

    def reading(self) -> Reading:
        """One settled reading where the gates stand, with its raw signals. Nothing is written."""
        with self._working() as guard:
            self._refuse(self.shielded.readout_problems())
            guard.check_interlocks()
            return settled_reading(self.shielded, guard.wait_until)[0]

    def trial_reading(self) -> tuple[Reading, list[str]]:
        """One reading that heeds no interlock, and what it shows to be wrong."""
        self._require_open()
        with self._guard.lock:
            self._refuse(self.shielded.readout_problems())
            return self.__reading_with_problems(clock.sleep_until)

    def read_interlocks(self) -> dict[str, float]:
        """A fresh value of each interlock. One that is out of bounds takes its action."""
        with self._working() as guard:
            guard.check_interlocks(now=True)
        return {interlock.name: interlock.latest for interlock in self.interlocks}

    def problems(self) -> list[str]:
        """Whatever would stop a measurement now, found by reading only."""
        self._require_open()
        with self._guard.lock:
            found = self._obstacles() + [str(trip) for trip in self._guard.sentries.read_all()]
        return list(dict.fromkeys(found))

    def conditions(self) -> Json:
        """The axes, fixed gates, instruments' settings and interlocks' values, as JSON."""
        self._require_open()
        found: Json = {}

        def ask() -> None:
            with suppress(MesoqError):
                found.update(self._conditions_by(self._value_of))
            with suppress(MesoqError):
                found.update(self.shielded.hardware_conditions())

        start_thread("conditions", ask).join(_CONDITIONS_S)  # an instrument may be silent
        values = self._guard.keeper.seat.values()
        last_seen = {name: value for name, (value, _) in values.items() if math.isfinite(value)}
        interlocks = self._guard.sentries.histories()
        return self._conditions_by(last_seen.get) | found | {"interlocks": interlocks}

    # What acquisition calls. Volts have one column for each gate.

    @contextmanager
    def measuring(self) -> Iterator[None]:
        """Around a batch: check the rack before and after, and leave safely on an error."""
        with self._working() as guard:
            guard.begin_batch()
            guard.watch()
            self._refuse(self._obstacles())
            guard.check_interlocks(now=True)
            if self.__tries_a_reading:
                self.__try_a_reading()
        with guard.leaving_on_error():
            yield
            with self.__in_batch():
                guard.check_interlocks(now=True)

    def go_to(self, volts: Floats) -> None:
        """Ramp to a pattern of a batch."""
        with self.__in_batch() as guard:
            guard.motion.go_to(volts, guard)

    def step_to(self, volts: Floats) -> float:
        """Take one row of a block as soon as the slew rates allow, and return the clock's time."""
        with self.__in_batch() as guard:
            return guard.motion.step_to(volts, guard)

    def require_at(self, volts: Floats) -> None:
        """Read every gate back, or a reading might be of some other pattern."""
        with self.__in_batch() as guard:
            guard.motion.require_at(volts)
        for gate, value in zip(self.gates, volts.tolist(), strict=True):
            gate.cache.set(value)

    def wait_until(self, deadline: float) -> None:
        """Sleep until this time of the clock, unless the work is stopped."""
        self._require_open()
        self._guard.wait_until(deadline)

    def check_block(self, block: Block, roundings: int = 1) -> None:
        """Refuse a block that starts elsewhere than the gates stand, or that breaks any limit."""
        self.limits.checked_batch(block.volts[:1], to_write=False)
        path = np.tile(self.__checker.limits.park, (len(block.volts), 1))
        path[:, : len(self.gates)] = block.volts
        apart = np.abs(path[0] - self._guard.motion.known)[: len(self.gates)]
        if not (apart <= 2 * self.ramp_limits.resolution).all():
            self._guard.continue_batch()
            raise FaultError("a block does not start where the gates stand")
        if breach := self.__checker.breach(path, block.dwell_s, roundings):
            raise FaultError(f"a block was refused: {breach}")

    def play(self, block: Block) -> Trace:
        """Have the source play a block from a list. The gates are read back afterwards."""
        with self.__in_batch() as guard:
            self.check_block(block, roundings=2)
            volts = self.__checker.all_inside(block.volts)
            block = Block(volts, block.dwell_s)
            self.__listed = block.listed
            guard.motion.ready_for_list(self.__listed, volts[0])
            try:
                try:
                    trace = self.shielded.play_list(block, guard.wait_until)
                finally:
                    ended = clock.now()
                    guard.stop_lists(self.__listed, volts[-1])
            except Spoiled:
                # A gate that is off its list, as after a power cut, forbids another try.
                rows = abs(volts - guard.motion.known[: len(self.gates)]).argmin(axis=0)
                guard.motion.require_at(volts[rows].diagonal())
                raise
            guard.motion.require_at(volts[-1], since=ended)
            return trace

    def unless_stopped(self, action: Callback) -> None:
        """Within ``play_list``: arm or start the source, unless the work has been stopped."""
        self._guard.list_starts(self.__listed, action)

    def without_handover(self, read: Callable[[], float]) -> float:
        """Within ``stop_lists``: read a level that is to be written back."""
        return self._guard.keeper.without_handover(read)

    def query_seconds(self) -> float:
        """How long one read-back of a gate takes now."""
        seconds = []
        for gate in range(5):
            began = clock.now()
            self._value_of(self._stepped[gate % len(self.gates)])
            seconds.append(clock.now() - began)
        return sorted(seconds)[1]

    def travel_seconds(self, visits: Floats) -> Floats:
        """The time of ``go_to`` and ``require_at``, from each row of ``visits`` to the next."""
        return travel_seconds(visits, self.ramp_limits, self.__talk(), len(self.gates))

    # The rest

    def _require_open(self) -> None:
        super()._require_open()
        if os.getpid() != self.__process:
            raise InputError(
                f"process {self.__process} opened this rack, and a forked child cannot use it"
            )
        self._guard.keeper.await_turn()  # on a bus, a stand-in could be given this one's replies

    def __about_unopened(self) -> Json:
        resources = self.resources()
        return {
            "resources": resources,
            "wires": self.wires(),
            "station": str(self.station.path or ""),
            "sample": self.settings.sample,
            "terms": self.settings.model_dump(mode="json", exclude=_NO_PROTECTION),
            "shares_instruments": self._shares_instruments,
            # On a bus or over VXI-11, two processes would read each other's replies.
            "takes_two_clients": all(name.endswith("::SOCKET") for name in resources),
        }

    def __about_and_orders(self) -> tuple[Json, Json | None]:
        """What its board says of the open rack; and how to open that, if a watcher is to."""
        is_useful = self.has_watcher and (self.settings.on_exit != "hold" or self.interlocks)
        obstacle = self.__obstacle_to_a_watcher() if is_useful else ""
        about = {
            "gates": self.limits.names,
            "outputs": {name: self._ranges[name].unit for name in (*self._stepped, *self.axes)},
            "park": dict(zip(self._stepped, self.__checker.limits.park.tolist(), strict=True)),
            "interlocks": {interlock.name: interlock.unit for interlock in self.interlocks},
            "why_no_watcher": obstacle,
        }
        return about, self.__orders() if is_useful and not obstacle else None

    def __obstacle_to_a_watcher(self) -> str:
        kind = type(self)
        obstacle = ""
        if kind.__module__ == "__main__" or "." in kind.__qualname__:
            obstacle = f"another process cannot import {kind.__name__}; put it in a module"
        elif not self.can_reopen():
            obstacle = "the station file alone does not open its sources and interlocks"
        if obstacle and self.settings.on_exit == "watch" and not self.tolerant:
            raise InputError(f"on_exit: watch needs a watcher process, but {obstacle}")
        return obstacle

    def __orders(self) -> Json:
        """How another process opens this rack."""
        kind = type(self)
        return {
            "instruments": self._station_entries(),
            "backend": f"{kind.__module__}.{kind.__name__}",
            "settings": self.settings.model_dump(mode="json", exclude_unset=True, by_alias=True),
            "search_path": list(map(os.path.abspath, sys.path)),
            "drivers": [name for name in list(sys.modules) if name.startswith(_DRIVER_MODULES)],
        }

    def __close_before_its_drivers(self, opened: ExitStack) -> None:
        """``Instrument.close_all()`` would close a backend's own drivers before the conductor."""

        def close_in_order(close: Callback) -> None:
            try:
                self.close()
            finally:
                close()

        for driver in vars(self).values():
            if isinstance(driver, Instrument):
                in_order = partial(close_in_order, driver.close)
                opened.enter_context(replaced(driver, {"close": in_order}))

    def __talk(self) -> Talk:
        query = self.query_seconds()
        shared = self._guard.sentries.loads(set(map(self.source_of, range(len(self.gates)))))
        if self._guard.has_charge and shared:  # each query may have waited for an interlock
            read = min(seconds for seconds, _ in shared)
            query = min(query, max(query - read, read))
        return Talk(query, min(_WRITE_S, 3 * query), shared)

    def __problems_of(self, movers: Iterable[str]) -> list[str]:
        return [problem for name in movers for problem in self._guard.movers[name].problems()]

    def _obstacles(self) -> list[str]:
        limits = self.__checker.limits
        found = self.shielded.source_problems() + self.shielded.readout_problems()
        found += self.__problems_of(self._guard.movers)
        standing = limits.park.copy()
        for output, name in enumerate(limits.names):
            try:
                standing[output] = volts = self._guard.motion.read(output)
                self._guard.motion.learn(output)
                slack = self.__checker.ramps.resolution[output]
                if not limits.low[output] - slack <= volts <= limits.high[output] + slack:
                    found.append(
                        f"gate {name} stands at {volts:.6g} V, outside its range; check the "
                        "wiring, then bring it back with `mesoq set` or `mesoq park`"
                    )
            except (FaultError, InputError) as error:
                found.append(str(error))
        slack = 2 * float(self.ramp_limits.resolution.max())
        if not found and (breach := limits.too_far_apart(standing[None], slack=slack)):
            found.append(f"{breach[1]}; bring them back with `mesoq set` or `mesoq park`")
        return found

    def __reading_with_problems(self, wait: Callable[[float], None]) -> tuple[Reading, list[str]]:
        reading = settled_reading(self.shielded, wait)[0]
        return reading, self.shielded.reading_problems(reading)

    def __try_a_reading(self) -> None:
        try:
            _, problems = self.__reading_with_problems(self.wait_until)
        except FaultError as error:
            self._guard.watch()  # a trip is no refusal
            problems = [str(error)]
        self._refuse(problems)
        self.__tries_a_reading = False

    def _refuse(self, problems: list[str]) -> None:
        if problems:
            moved = self._guard.has_charge and self._guard.written
            raise FaultError(str(Problems(problems))) if moved else Problems(problems)

    @contextmanager
    def _working(self) -> Iterator[Guard]:
        self._require_open()
        guard = self._guard
        with guard.working():
            yield guard

    @contextmanager
    def __in_batch(self) -> Iterator[Guard]:
        """Within ``measuring``, which applies the exit policy to what is not caught before it."""
        self._require_open()
        guard = self._guard
        with guard.lock:
            guard.continue_batch()
            yield guard

    def _value_of(self, name: str) -> float:
        self._require_open()
        if name in self._stepped:
            return self._guard.motion.read(self._stepped.index(name))
        return self._guard.movers[name].position()

    def _checked_move(
        self, targets: Mapping[str, float]
    ) -> tuple[dict[int, float], dict[str, float]]:
        gates, axes = super()._checked_move(targets)
        if problems := self.__problems_of(axes):
            raise Problems(problems)
        return gates, axes

    def _ramp(self, targets: Mapping[int, float]) -> None:
        with self._working() as guard:
            guard.watch()
            self._refuse(self.shielded.source_problems())
            guard.check_interlocks()
            for gate in targets:
                guard.motion.learn(gate)
            guard.motion.ramp(targets, guard)
            guard.check_interlocks(now=True)

    def _ramp_seconds(self, gates: Mapping[int, float], axes: Mapping[str, float]) -> float:
        seconds = sum(self._guard.movers[name].seconds(value) for name, value in axes.items())
        if gates:
            visits = np.zeros((2, len(self._stepped)))
            for gate, volts in gates.items():
                visits[:, gate] = self._guard.motion.read(gate), volts
                self._guard.motion.learn(gate)
            seconds += travel_seconds(visits, self.__checker.ramps, self.__talk(), len(gates))[0]
        return float(seconds)

    def _move_axes(self, targets: Mapping[str, float]) -> None:
        with self._working() as guard:
            guard.check_interlocks()
            for name, value in targets.items():
                self.parameters[name].cache.set(guard.movers[name].move(value, guard.wait_until))
            guard.check_interlocks(now=True)

    def _read_here(self) -> float:
        return self.reading().conductance

    def _order(self, patterns: Floats, rng: np.random.Generator) -> Integers:
        from mesoq.instruments.acquisition.ordering import short_path

        return short_path(patterns / self.ramp_limits.slew, rng)
