"""The conversation with one instrument: its own thread, deadlines, resynchronising and retries."""

import logging
import math
import queue
import re
import socket
import struct
import sys
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any, Generic, TypeVar

from pyvisa.constants import BufferOperation, StatusCode
from pyvisa.errors import InvalidSession, VisaIOError
from pyvisa.resources import MessageBasedResource, SerialInstrument, TCPIPSocket

from mesoq.errors import FaultError, MesoqError
from mesoq.instruments.guard.motion import LIFETIME_S
from mesoq.instruments.guard.threads import Callback, Job
from mesoq.instruments.guard.turns import FairLock
from mesoq.instruments.rack.gpib import is_on_a_bus, waiting_at_most
from mesoq.instruments.station.qcodes_internals import Method, socket_of

Value = TypeVar("Value")
_TRIES = 6  # for one question
_PATIENCE = 6  # timeouts that one question may cost in all
_WRITE_PATIENCE = 20  # the same while a write may still be on its way
_LONGEST_TRY = 3  # timeouts; a try that took longer was held up by this computer standing still
_HUNG_S = 5.0  # a driver counts as hung after this, or after _PATIENCE timeouts if that is longer
_GLANCE_S = 0.1
_STALE_LINES = 100  # the most that are discarded
_IDENTITY_FIELDS = 4  # maker, model, serial number and version
_IDENTIFYING_S = 0.5  # enough for any instrument, and the longest that a silent one holds a bus
_GREETING_S = 0.1  # between two lines of one
_FIRST_PAUSE_S = 0.0125  # between tries
_DOUBLINGS = 5  # of that pause
_SLOW_S = 0.03  # settings that take longer than this to ask are asked only now and then...
_SPARING = 30  # ...in this many times as long as they take
_THREAD = "mesoq link to "


class Interrupted(FaultError):
    """A write was not sent, since the link had failed after the read-back before it."""


def _is_news(record: logging.LogRecord) -> bool:
    """QCoDeS logs a traceback for each failure that a link goes on to mend or to report."""
    return record.levelno < logging.WARNING or not str(record.threadName).startswith(_THREAD)


for _logger in ("", ".com.visa"):
    logging.getLogger(f"qcodes.instrument.instrument_base{_logger}").addFilter(_is_news)


def cause(error: BaseException) -> str:
    """An error in one line, without the context that QCoDeS appends to the arguments."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    text = " ".join(str(error.args[0]).split())[:200] if error.args else type(error).__name__
    return f"unexpected reply {text}" if isinstance(error, LookupError) else text


def identify(handle: MessageBasedResource, model: str) -> str:
    """Ask ``*IDN?`` and discard lines until the answer comes: then no stale reply is left."""
    heard = ""
    fields = [""]
    shares_a_bus = is_on_a_bus(handle.resource_name)
    with waiting_at_most(handle, _IDENTIFYING_S) if shares_a_bus else nullcontext():
        handle.write("*IDN?")
        for _ in range(_STALE_LINES):
            try:
                heard = handle.read_raw().decode("ascii", "replace").strip()
            except MesoqError:
                raise
            except Exception:
                if len(fields) < _IDENTITY_FIELDS:
                    raise
                break
            fields = re.split("[,:]", heard.upper())
            if len(fields) > 2 and re.search(model, fields[1] + fields[2]):
                return heard
    raise ValueError(f"it answers {heard!r}, which is no {model}")


class Link:
    """All that mesoq says to one instrument, in the order asked, from a thread of its own.

    Any thread may call it. An instrument that is silent, or a driver that hangs, holds up only the
    callers of this link, and those for a bounded time.
    """

    def __init__(self, name: str, timeout_s: float) -> None:
        self.name = name
        self._timeout_s = timeout_s
        self.faults = 0  # replies that were lost or unreadable
        self.visits = 0  # messages that the user has sent through the driver
        self.identity = ""
        self.before_each: Callback = lambda: None
        self._handle: MessageBasedResource | None = None
        self._model: str | None = None
        self._kept: dict[str, Any] = {}
        self._in_step = True
        self.is_dead = False  # the last call spent its retries in vain, so the next gets one try
        self._closed = False
        self._unanswered = False  # replies to earlier questions may still come on this session
        self._abandoned = False  # nobody waits for the running job any more, so it is not retried
        self._unconfirmed = False  # a write has gone out, and no reply has come since
        self._written_at = 0.0
        self._write_lifetime_s = LIFETIME_S["other"]
        self._failure: Exception = TimeoutError()  # the latest
        self._said = ""  # the latest message
        self._read_back: Callback = lambda: None
        self._turn = FairLock()
        self._beat = 0  # the thread's signs of life
        self._hung_at = -1  # their count as it hung
        self._jobs: queue.SimpleQueue[Job[Any] | None] = queue.SimpleQueue()
        # Not an executor, which refuses work at exit, when the gates must still be parked.
        self._thread = threading.Thread(target=self._serve, name=_THREAD + name, daemon=True)
        self._thread.start()

    def attach(
        self, handle: MessageBasedResource | None, model: str | None, timeout_s: float
    ) -> None:
        """Take on an open driver's VISA session, if it has one, and its time for a reply.

        ``model`` matches a part of the instrument's answer to ``*IDN?``, if that is known.
        """
        self._timeout_s = timeout_s
        if handle is None:
            return
        self._handle = handle
        self._model = model
        if handle.resource_name.startswith("TCPIP"):
            self._write_lifetime_s = LIFETIME_S["network"]
        self._in_step = model is None and not isinstance(handle, TCPIPSocket)  # it may greet
        kept = ["timeout", "read_termination", "write_termination"]
        if isinstance(handle, SerialInstrument):
            kept += ["baud_rate", "data_bits", "parity", "stop_bits", "flow_control"]
        self._kept = {key: getattr(handle, key) for key in kept}
        _send_at_once(handle)

    def call(self, talk: Callable[[], Value], tries: int = _TRIES) -> Value:
        """Run ``talk``, which must raise on a reply that it cannot parse, with retries."""
        return self.result(self.start(talk, tries))

    def start(self, talk: Callable[[], Value], tries: int = _TRIES) -> Job[Value]:
        """Begin a ``call`` without waiting, so that several instruments can be asked at once."""
        return self.submit(partial(self._retrying, talk, tries))

    def send(self, write: Callback, since: int | None = None) -> None:
        """Send a write that moves an output, once. Its fate is unknown until a ``read_back``.

        ``since`` is the count of ``faults`` at the read-back that the write relies on. After any
        further one the instrument may have restarted, so the write is refused.
        It returns only once the write has left: after a crash, the watcher would wait minutes for
        one that counted as sent but was still in the queue.
        """

        def marked() -> None:
            if since not in (None, self.faults):
                raise Interrupted(f"the link to {self.name} has failed since its last read-back")
            self._unconfirmed = True
            self._written_at = time.monotonic()
            write()

        if threading.current_thread() is self._thread:  # a part of a call, whose retries hold
            marked()
        else:
            self.call(marked, tries=1)

    def read_back(self, ask: Callable[[], Value]) -> Value:
        """A ``call`` that puts a question, whose answer proves that earlier writes have passed."""

        def confirming() -> Value:
            self._read_back = ask
            answer = ask()
            self._unconfirmed = False
            return answer

        return self.call(confirming)

    def distrust(self) -> None:
        """Check, before the next question, that replies are in step, where that is cheap."""
        if self._model:
            self.submit(lambda: setattr(self, "_in_step", False))

    def submit(self, work: Callable[[], Value]) -> Job[Value]:
        """Queue work for the link's thread, with no retries."""
        job = Job(work)
        if threading.current_thread() is self._thread:
            job.run()
        elif self._closed:
            job.cancel(f"{self.name} is closed")
        else:
            self._jobs.put(job)
        return job

    def result(self, job: Job[Value]) -> Value:
        """Wait for a job of this link. Raises ``FaultError`` once the driver counts as hung."""
        # Glances are counted, and not seconds, since the process may be suspended meanwhile.
        beat = self._beat
        glances = 0
        try:
            while self._hung_at != self._beat and not job.wait(_GLANCE_S):
                glances = glances + 1 if beat == self._beat else 0
                beat = self._beat
                if glances * _GLANCE_S > max(_PATIENCE * self._timeout_s, _HUNG_S):
                    self._hung_at = beat
                    self._hang_up()  # which frees most drivers
                    break
                if self._closed:
                    break
            if job.done:
                return job.result()
            why = "is closed" if self._closed else "does not answer: its driver hangs"
            raise FaultError(f"{self.name} {why}")
        finally:
            if not job.done and not job.cancel():
                self._abandoned = True

    def in_turn(self, talk: Method) -> Method:
        """Wrap a driver's method, so that the user's own messages do not cross mesoq's."""

        def wait_and_talk(*arguments: Any, **options: Any) -> Any:
            if threading.get_ident() == self._thread.ident:  # which has the turn already
                if arguments and isinstance(arguments[0], str):
                    self._said = arguments[0]
                return talk(*arguments, **options)
            with self._turn:
                self.visits += 1
                return talk(*arguments, **options)

        return wait_and_talk

    def close(self, hang_up: bool) -> None:
        """End the thread, and the session too if it is mesoq's own."""
        self._closed = True
        self._jobs.put(None)
        if threading.current_thread() is not self._thread:
            self._thread.join(_GLANCE_S if hang_up else self._timeout_s)
        if hang_up:
            self._hang_up()

    def _serve(self) -> None:
        while job := self._jobs.get():
            self._beat += 1
            with self._turn:
                self._abandoned = False
                job.run()
            self._beat += 1

    def _retrying(self, talk: Callable[[], Value], tries: int) -> Value:
        spent = 0.0
        attempt = 0
        while not self._closed:
            began = time.monotonic()
            self._beat += 1
            attempt += 1
            self._said = ""
            try:
                if attempt > 2:
                    time.sleep(_FIRST_PAUSE_S * 2 ** min(attempt - 1, _DOUBLINGS))
                self.before_each()
                if not self._in_step:
                    self._recover()
                value = talk()
                self.is_dead = False
                return value
            except MesoqError as error:
                error.args = error.args[:1]
                raise
            except Exception as error:  # drivers raise whatever their parsers do
                self.faults += 1
                self._in_step = False
                self._failure = failure = error
            spent += min((time.monotonic() - began) / self._timeout_s, _LONGEST_TRY)
            if self._write_may_land(failure):
                goes_on = spent < _WRITE_PATIENCE
            else:
                goes_on = attempt < tries and spent < _PATIENCE
            if self.is_dead or self._abandoned or tries == 1 or not goes_on:
                self.is_dead |= tries > 1 and not self._abandoned
                asked = f" (it was sent {self._said[:60]!r})" if self._said else ""
                message = f"{self.name} does not answer: {cause(failure)}{asked}"
                raise FaultError(message) from failure
        raise FaultError(f"{self.name} is closed")

    def _write_may_land(self, failure: BaseException) -> bool:
        """Whether the last write may still be on its way after this failure.

        Only the instrument can rule that out: by a reply, even a garbled one, or by ending the
        session. Libraries report its silence in many ways, so no other error counts.
        """
        code = failure.error_code if isinstance(failure, VisaIOError) else None
        has_answered = isinstance(failure, ValueError | LookupError)
        has_ended = isinstance(failure, ConnectionError) or code == StatusCode.error_connection_lost
        if has_answered or has_ended or not self._unconfirmed:
            return False
        is_recent = time.monotonic() < self._written_at + self._write_lifetime_s
        return is_recent or code == StatusCode.error_timeout

    def _recover(self) -> None:
        """Get back in step: on this session if it still answers, and else on a new one."""
        if self._handle is None:  # its driver may well have opened a new session by itself
            if self._write_may_land(self._failure):
                raise self._failure
        elif not self._still_answers(self._handle):
            self._reconnect(self._handle)
            if self._model:
                self._check_identity(self._handle, self._model)
        self._in_step = True

    def _still_answers(self, handle: MessageBasedResource) -> bool:
        """A silent session is kept for as long as a write may be held up in it.

        On a new session the ramp would go on, and the old write could land later, as a jump.
        """
        try:
            if self._model:
                self._check_identity(handle, self._model)
            elif self._unconfirmed:
                self._read_back()
        except MesoqError:
            raise
        except Exception as error:
            self._unanswered = True
            if self._write_may_land(error):
                raise
            self.faults += 1
        replies_are_due = self._unanswered
        self._unanswered = self._unconfirmed = False
        return bool(self._model) and not replies_are_due

    def _check_identity(self, handle: MessageBasedResource, model: str) -> None:
        heard = identify(handle, model)
        if heard != (self.identity or identify(handle, model)):  # the first may be garbled too
            raise ValueError(f"it now answers {heard!r}")
        self.identity = heard

    def _hang_up(self) -> None:
        if self._handle is None:
            return
        # The session may be closed already, or another thread may be closing it.
        with suppress(
            OSError, InvalidSession, VisaIOError, LookupError, AttributeError, ValueError
        ):
            if not self._in_step and (connection := socket_of(self._handle)):
                # A reset, so that the system does not go on retransmitting what is unsent.
                linger = struct.pack("HH" if sys.platform == "win32" else "ii", 1, 0)
                with suppress(OSError):
                    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
            self._handle.close()

    def _reconnect(self, handle: MessageBasedResource) -> None:
        self._hang_up()
        if self._closed:
            raise FaultError(f"{self.name} is closed")
        handle.open(open_timeout=int(self._kept["timeout"]))
        for key, value in self._kept.items():
            setattr(handle, key, value)
        _send_at_once(handle)
        if not isinstance(handle, TCPIPSocket):  # where a new session may still get old replies
            time.sleep(self._timeout_s)
            if isinstance(handle, SerialInstrument):
                handle.flush(BufferOperation.discard_read_buffer)
            else:
                with suppress(NotImplementedError):
                    handle.clear()
        elif not self._model:  # it may greet
            with waiting_at_most(handle, _GREETING_S), suppress(VisaIOError):
                for _ in range(_STALE_LINES):
                    handle.read_raw()


def _send_at_once(handle: MessageBasedResource) -> None:
    """Turn off Nagle's algorithm, which holds small writes back. Makers' libraries do."""
    if connection := socket_of(handle):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def together(
    calls: Iterable[tuple[Link, Callable[[], Value]]], meanwhile: Callback = lambda: None
) -> list[Value]:
    """Make these calls at once, each on its link, and return their values in order."""
    started = [(link, link.start(talk)) for link, talk in calls]
    meanwhile()
    return [link.result(job) for link, job in started]


class SpacedCheck(Generic[Value]):
    """Questions about settings, which on a slow bus may take only a thirtieth of the time.

    In between, the last answer stands. They are asked again at once if that was a list of problems,
    or if the user has talked to one of the drivers since.
    """

    def __init__(self, links: Sequence[Link], ask: Callable[[], Value]) -> None:
        self._links = links
        self._ask = ask
        self._seconds = math.inf
        self._due = 0.0
        self._visits = 0
        self._answer: Value

    def __call__(self, afresh: bool = False) -> Value:
        """The answer, new or remembered."""
        began = time.perf_counter()
        visits = sum(link.visits for link in self._links)
        if began < self._due and visits == self._visits and not afresh:
            return self._answer
        self._due = 0.0
        self._visits = visits
        self._answer = answer = self._ask()
        earlier = self._seconds
        self._seconds = min(self._seconds, time.perf_counter() - began)
        is_slow = earlier < math.inf and self._seconds > _SLOW_S  # once may be a busy computer
        if is_slow and not (isinstance(answer, list) and answer):
            self._due = began + _SPARING * self._seconds
        return answer
