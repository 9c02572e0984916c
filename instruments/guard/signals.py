"""Signals end a process by an exception, so that the exit policy runs and cannot be cut short."""

import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from mesoq.errors import Aborted, InputError

# A closed terminal sends SIGHUP, Windows' Ctrl-Break SIGBREAK, and a batch system the others.
_NAMES = ("SIGTERM", "SIGHUP", "SIGQUIT", "SIGBREAK", "SIGUSR1", "SIGUSR2", "SIGXCPU", "SIGPWR")
_FATAL = [getattr(signal, name) for name in _NAMES if hasattr(signal, name)]

terminated = threading.Event()  # tells measurements on other threads
_users: list[object] = []
_quiet_until = 0.0


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _abort(number: int, frame: FrameType | None) -> None:
    global _quiet_until
    if not _users:  # nothing is at stake, so the signal does what it always would
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
    if not terminated.is_set() or time.monotonic() > _quiet_until:
        _quiet_until = time.monotonic() + 5  # supervisors send several signals at once
        terminated.set()
        raise Aborted(f"stopped by {signal.Signals(number).name}")


def _caught() -> list[int]:
    return [number for number in _FATAL if signal.getsignal(number) is _abort]


def _forget_in_child() -> None:
    """A forked child has no gates, and a pool ends its workers by SIGTERM."""
    caught = _caught()
    for number in caught:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, caught)


if sys.platform != "win32":  # Python would lose a signal that reaches a child while it starts
    os.register_at_fork(
        before=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, _caught()),
        after_in_parent=lambda: signal.pthread_sigmask(signal.SIG_UNBLOCK, _caught()),
        after_in_child=_forget_in_child,
    )


def ready_for_signals() -> list[int]:
    """Called on the main thread, this lets a later ``catching_signals`` work on any thread."""
    uncaught = [n for n in _FATAL if _in_main_thread() and signal.getsignal(n) is signal.SIG_DFL]
    for number in uncaught:
        signal.signal(number, _abort)
    return uncaught


@contextmanager
def catching_signals() -> Iterator[None]:
    """Raise ``Aborted`` on signals that would end the process at once.

    Handlers that a program set itself stay. Only the main thread can set any, so a program
    that opens a rack on another thread wraps its main thread in this.
    """
    _users.append(None)
    taken = ready_for_signals()
    try:
        yield
    finally:
        _users.pop()
        if not _users:
            for number in taken:
                if _in_main_thread() and signal.getsignal(number) is _abort:
                    signal.signal(number, signal.SIG_DFL)
            terminated.clear()


def require_caught() -> None:
    """Refuse a rack that must park where no signal handler could be set."""
    if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        raise InputError(
            "opened off the main thread, this rack could not park on SIGTERM; wrap the main "
            "thread in `with mesoq.instruments.catching_signals():`"
        )


@contextmanager
def holding_signals() -> Iterator[None]:
    """Finish the block before any signal acts, Ctrl-C included."""
    held: list[int] = []
    numbers = [signal.SIGINT, *_FATAL] if _in_main_thread() else []
    before = {number: signal.getsignal(number) for number in numbers}
    handlers = {number: handler for number, handler in before.items() if handler is not None}
    for number in handlers:
        signal.signal(number, lambda received, frame: held.append(received))
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    for received in dict.fromkeys(held):
        signal.raise_signal(received)
