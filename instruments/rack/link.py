"""The conversation with one instrument: deadlines, resynchronising, bounded retries."""

import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from pyvisa.constants import BufferOperation
from pyvisa.errors import VisaIOError
from pyvisa.resources import MessageBasedResource, SerialInstrument, TCPIPSocket

from mesoq.errors import FaultError, MesoqError

Value = TypeVar("Value")
_TRIES = 6
_PATIENCE = 6  # timeouts that one question may cost in all
_STALE_LINES = 100


def cause(error: BaseException) -> str:
    """In one line, without the context that QCoDeS appends to the arguments."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    text = " ".join(str(error.args[0]).split())[:200] if error.args else type(error).__name__
    return f"unexpected reply {text}" if isinstance(error, LookupError) else text


def send_at_once(handle: MessageBasedResource) -> None:
    """Turn off Nagle's algorithm, which holds small writes back. Makers' libraries already do."""
    if isinstance(handle, TCPIPSocket) and type(handle.visalib).__name__ == "PyVisaLibrary":
        library: Any = handle.visalib
        connection = library.sessions[handle.session].interface
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def identify(handle: MessageBasedResource, model: str) -> str:
    """Ask ``*IDN?`` and discard lines until the answer comes: then no stale reply is left."""
    handle.write("*IDN?")
    heard = ""
    for _ in range(_STALE_LINES):
        try:
            heard = handle.read_raw().decode("ascii", "replace").strip()
        except MesoqError:
            raise
        except Exception:
            if heard.count(",") != 3:
                raise
            break
        if heard.count(",") == 3 and model in heard.split(",")[1]:
            return heard
    raise ValueError(f"it answers {heard!r}, which is no {model}")


class Link:
    """``model`` is given for instruments that are known to answer ``*IDN?``."""

    def __init__(self, name: str, handle: MessageBasedResource | None, model: str | None) -> None:
        self.name, self._handle, self._model = name, handle, model
        self.turn = threading.RLock()
        self.faults = 0
        self.identity = ""
        self._in_step = model is None and not isinstance(handle, TCPIPSocket)
        self._dead = False
        self._kept: dict[str, Any] = {}
        if handle is not None:
            kept = ["timeout", "read_termination", "write_termination"]
            if isinstance(handle, SerialInstrument):
                kept += ["baud_rate", "data_bits", "parity", "stop_bits", "flow_control"]
            self._kept = {key: getattr(handle, key) for key in kept}
            send_at_once(handle)

    def distrust(self) -> None:
        """Check, before the next question, that replies are in step, where that is cheap."""
        if self._model:
            self._in_step = False

    def call(self, talk: Callable[[], Value], tries: int = _TRIES) -> Value:
        """Run ``talk``, which must raise on a reply that it cannot parse."""
        with self.turn:
            return self._retrying(talk, tries)

    def _retrying(self, talk: Callable[[], Value], tries: int) -> Value:
        deadline = time.monotonic() + _PATIENCE * self._kept.get("timeout", 5000) / 1000
        for attempt in range(1 if self._dead else tries):
            if attempt > 1:
                time.sleep(0.05 * 2**attempt / 4)
            try:
                if not self._in_step:
                    self._recover()
                self._in_step = False  # and it stays so, if a signal cuts the exchange short
                value = talk()
                self._in_step, self._dead = True, False
                return value
            except MesoqError as error:
                error.args = error.args[:1]
                raise
            except Exception as error:  # drivers raise whatever their parsers do
                self.faults += 1
                failure = error
            if time.monotonic() > deadline:
                break
        self._dead = tries > 1
        raise FaultError(f"{self.name} does not answer: {cause(failure)}") from failure

    def _recover(self) -> None:
        if self._handle is None:
            return
        if self._model:
            try:
                self._check_identity(self._handle, self._model)
                return
            except MesoqError:
                raise
            except Exception:
                self.faults += 1
        self._reconnect(self._handle)
        if self._model:
            self._check_identity(self._handle, self._model)

    def _check_identity(self, handle: MessageBasedResource, model: str) -> None:
        heard = identify(handle, model)
        if heard != (self.identity or identify(handle, model)):  # the first may be garbled too
            raise ValueError(f"it now answers {heard!r}")
        self.identity = heard

    def _reconnect(self, handle: MessageBasedResource) -> None:
        with suppress(OSError):
            handle.close()
        handle.open(open_timeout=int(self._kept["timeout"]))
        for key, value in self._kept.items():
            setattr(handle, key, value)
        send_at_once(handle)
        if not isinstance(handle, TCPIPSocket):  # where a new session may still get old replies
            time.sleep(self._kept["timeout"] / 1000)
            if isinstance(handle, SerialInstrument):
                handle.flush(BufferOperation.discard_read_buffer)
            else:
                handle.clear()
        elif not self._model:
            self._skip_greeting(handle)

    def _skip_greeting(self, handle: MessageBasedResource) -> None:
        handle.timeout = 100
        try:
            with suppress(VisaIOError):
                for _ in range(_STALE_LINES):
                    handle.read_raw()
        finally:
            handle.timeout = self._kept["timeout"]
