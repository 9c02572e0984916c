"""Sharing a GPIB bus, which a read holds for as long as its instrument stays silent."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pyvisa.constants import StatusCode
from pyvisa.errors import VisaIOError
from pyvisa.resources import MessageBasedResource

_MESSAGE_AVAILABLE = 1 << 4  # in the status byte, by IEEE 488.2
_TRIALS = 5  # to find out whether an instrument flags its replies
_TRIAL_S = 0.1
_LONGEST_PAUSE_S = 0.02


def is_on_a_bus(address: str) -> bool:
    """Whether an address leads to GPIB, on a board or behind a gateway."""
    return "GPIB" in address.upper()


@contextmanager
def waiting_at_most(handle: MessageBasedResource, seconds: float) -> Iterator[None]:
    """Shorten a session's timeout for a while."""
    usual = handle.timeout
    handle.timeout = min(usual, 1000 * seconds)
    try:
        yield
    finally:
        handle.timeout = usual


class PollingWriter:
    """A session's ``write_raw`` that waits for a question's reply by serial polls.

    The bus is free between two polls. Not every instrument flags its replies, so the first
    questions find out whether this one does.
    """

    def __init__(self, handle: MessageBasedResource) -> None:
        self._handle = handle
        self._write = handle.write_raw
        self._flags_replies = False
        self._trials_left = _TRIALS

    def __call__(self, message: bytes) -> int:
        """Send a message. If it is a question, return once the reply can be read."""
        is_question = b"?" in message
        timeout_s = self._handle.timeout / 1000
        is_trial = is_question and not self._flags_replies and self._trials_left > 0
        if is_trial:
            self._trials_left -= 1
            is_trial = not self._is_flagged_in_a_trial(0.0)  # or the bit means something else
        count = self._write(message)
        if is_trial:
            self._flags_replies = self._is_flagged_in_a_trial(_TRIAL_S)
        elif is_question and self._flags_replies and not self._is_flagged(timeout_s):
            raise VisaIOError(StatusCode.error_timeout)
        return count

    def _is_flagged_in_a_trial(self, seconds: float) -> bool:
        with suppress(VisaIOError, NotImplementedError):  # some adapters cannot poll
            return self._is_flagged(seconds)
        return False

    def _is_flagged(self, seconds: float) -> bool:
        began = time.monotonic()
        while True:
            waited = time.monotonic() - began
            if self._handle.read_stb() & _MESSAGE_AVAILABLE:
                return True
            if waited >= seconds:
                return False
            time.sleep(min(waited / 4, _LONGEST_PAUSE_S))
