"""The guard's conduct in time: waits that watch, and the state that is left behind."""

import atexit
import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from mesoq.errors import Aborted, FaultError, InputError
from mesoq.instruments.backends.implementation import Implementation
from mesoq.instruments.guard.interlocks import Action, Interlock, Tripped, poll_all
from mesoq.instruments.guard.limits import Limits
from mesoq.instruments.guard.motion import Motion, sleep_until
from mesoq.instruments.guard.ramps import RampLimits
from mesoq.instruments.guard.signals import holding_signals, terminated

log = logging.getLogger(__name__)
_GLANCE_S = 0.05
_NOTICEABLE_S = 2


class Guard:
    """The exit policy arms at the first write, so looking at a rack never moves it."""

    def __init__(
        self,
        sources: Implementation,
        limits: Limits,
        ramps: RampLimits,
        interlocks: list[Interlock],
        on_exit: Action,
        stop_if_asked: Callable[[], None],
    ) -> None:
        self.motion = Motion(sources, limits.names, ramps, self._arm)
        self.lock = threading.RLock()  # PyVISA sessions are not safe between threads
        self.armed = self.closing = False
        self._process = os.getpid()
        self._limits, self._interlocks, self._on_exit = limits, interlocks, on_exit
        self._stop_if_asked = stop_if_asked
        self._sentry: threading.Thread | None = None
        self._unheard: Exception | None = None  # what the sentry found, for the next caller

    def watch(self, now: bool = False) -> None:
        unheard, self._unheard = self._unheard, None
        if unheard:
            raise unheard
        poll_all(self._interlocks, now)
        if self.closing or terminated.is_set():
            raise Aborted("the conductor was closed" if self.closing else "stopped by a signal")
        self._stop_if_asked()

    def wait_until(self, deadline: float) -> None:
        while True:
            self.watch()
            sleep_until(min(deadline, time.perf_counter() + _GLANCE_S))
            if time.perf_counter() >= deadline:
                return

    @contextmanager
    def leaving_on_error(self) -> Iterator[None]:
        try:
            yield
        except (InputError, GeneratorExit):  # a refusal, or a caller who has read enough
            raise
        except BaseException as error:
            try:
                self.leave(error.action if isinstance(error, Tripped) else self._on_exit)
            except FaultError as failure:
                raise FaultError(f"{str(error) or type(error).__name__}; {failure}") from error
            raise

    def leave(self, action: Action | None = None) -> None:
        """Reach the declared state, if anything was written. No signal cuts this short."""
        with holding_signals(), self.lock:
            if self.armed and (action or self._on_exit) == "park":
                try:
                    self.park()
                except FaultError:
                    self.disarm()  # the user is told, and must look before anything else moves
                    raise
                if sys.exception():
                    log.warning("The gates are parked.")
            elif self.armed and not self.motion.last_seen_at(self._limits.park):
                log.warning("The gates are HELD, and no longer watched: %s.", self.motion.spelt())
            self.disarm()

    def park(self) -> None:
        """Heeds no interlock, since one may be why. A gate that fails holds up no other."""
        if (seconds := self.motion.seconds_to(self._limits.park)) > _NOTICEABLE_S:
            log.warning("Parking the gates, which takes %.0f s. Let it finish.", seconds)
        targets, failures = dict(enumerate(self._limits.park.tolist())), {}
        try:
            self.motion.ramp(targets, sleep_until)
        except FaultError:
            for gate, volts in targets.items():
                try:
                    self.motion.ramp({gate: volts}, sleep_until)
                except FaultError as error:
                    failures[self._limits.names[gate]] = error
        if failures:
            first, *_ = failures.values()
            raise FaultError(f"COULD NOT PARK {', '.join(failures)}: {first}")

    def _arm(self) -> None:
        if not self.armed:
            self.armed = True
            # Registered now, so that it runs before PyVISA's own hook closes every session.
            atexit.register(self.close)
        if self._interlocks and not self._sentry:
            self._sentry = threading.Thread(target=self._stand_watch, name="sentry", daemon=True)
            self._sentry.start()

    def _stand_watch(self) -> None:
        """Poll the interlocks while the gates are live and the program is busy elsewhere."""
        while True:
            time.sleep(_GLANCE_S)
            with self.lock:
                if not self.armed or self.closing:
                    self._sentry = None
                    return
                try:
                    with self.leaving_on_error():
                        poll_all(self._interlocks, now=False)
                except Exception as error:
                    self._unheard = error
                    action = f"; action: {error.action}" if isinstance(error, Tripped) else ""
                    log.warning("Between measurements, %s%s.", error, action)

    def disarm(self) -> None:
        self.armed = False
        atexit.unregister(self.close)

    def close(self) -> None:
        self.closing = True  # a measurement on another thread lets go of the lock
        if os.getpid() == self._process:  # a forked child must not park its parent's gates
            self.leave()
            if self._unheard and not isinstance(self._unheard, Tripped):  # parking had failed
                raise self._unheard
