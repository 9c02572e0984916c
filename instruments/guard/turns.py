"""Taking turns at an instrument, and calling a backend that may raise anything or hang."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from mesoq.errors import FaultError, MesoqError
from mesoq.instruments.guard import clock
from mesoq.instruments.readings import Reading, Spoiled

_OVERDUE_S = 0.5  # beyond one and a half times the longest call so far


class FairLock:
    """A re-entrant lock for ``with``, which a thread that asks again and again cannot hog.

    Ctrl-C cannot leave it held: it is released by C code, which no signal interrupts.
    """

    def __init__(self) -> None:
        self._lock: Any = threading.RLock()
        self._turnstile = threading.Lock()  # held by whoever is next

    def __enter__(self) -> None:
        if not self._lock._is_owned():
            try:
                with self._turnstile:
                    self._lock.acquire()
            except BaseException:
                if self._lock._is_owned():
                    self._lock.release()
                raise

    @property
    def __exit__(self) -> Callable[[object, object, object], None]:
        # `with` looks this up before it enters.
        return _keep if self._lock._is_owned() else self._lock.__exit__


def _keep(*exception: object) -> None:
    """An inner block leaves the lock to the outer one."""


class Shield:
    """Stands for a backend: each method raises only mesoq's errors.

    With ``one_at_a_time``, calls from several threads take turns. A call that has taken much
    longer than any before it counts as hung, and loses its turn to the next.
    """

    def __init__(self, backend: object, one_at_a_time: bool) -> None:
        self._backend = backend
        self._one_at_a_time = one_at_a_time
        self._turn = threading.Lock()
        self._turnstile = threading.Lock()
        self._inside = threading.local()
        self._since = self._longest = 0.0

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._backend, name)
        return partial(self.call, found) if callable(found) else found

    def call(self, talk: Callable[..., Any], *arguments: object) -> Any:
        """Call any function that talks to the backend's instruments. What it raises is a fault."""
        try:
            if not self._one_at_a_time or getattr(self._inside, "call", False):
                return talk(*arguments)
            return self._in_turn(talk, arguments)
        except MesoqError:
            raise
        except Exception as error:
            text = " ".join(str(error).split())[:200]
            raise FaultError(f"{type(error).__name__}: {text}".removesuffix(": ")) from error

    def _in_turn(self, talk: Callable[..., Any], arguments: tuple[object, ...]) -> Any:
        turn = self._take_turn()
        began = clock.now()
        try:
            self._inside.call = True
            answer = talk(*arguments)
        finally:
            self._inside.call = False
            turn.release()
        self._longest = max(self._longest, clock.now() - began)
        if turn is not self._turn and isinstance(answer, Reading):
            raise Spoiled("the reading took so long that the guard had to talk across it")
        return answer

    def _take_turn(self) -> threading.Lock:
        with self._turnstile:
            while not self._turn.acquire(timeout=0.02):
                if clock.now() - self._since > _OVERDUE_S + 1.5 * self._longest:
                    self._turn = threading.Lock()
            self._since = clock.now()
            return self._turn
