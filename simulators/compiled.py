"""How kernels are compiled, and how their work is spread over the cores."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache, partial
from itertools import pairwise
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
from numba.core import event
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.integer[Any]]
Function = TypeVar("Function", bound=Callable[..., Any])

_WORKER = "mesoq-kernel"
# Fused multiply-adds, but no reordering of sums and no assumption that NaN cannot occur.
_OPTIONS = {"cache": True, "nogil": True, "error_model": "numpy", "fastmath": {"contract"}}


def kernel(function: Function) -> Function:
    """Compile with Numba, cached on disk, free of the interpreter's lock."""
    return cast(Function, numba.njit(**_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """Compile a helper into its callers, so that their loops still vectorise."""
    return cast(Function, numba.njit(forceinline=True, **_OPTIONS)(function))


class _FirstCompilation(event.Listener):  # type: ignore[misc]
    def __init__(self, tell: Callable[[str], None]) -> None:
        self._unsaid = [partial(tell, "Compiling kernels, once for this installation...")]

    def on_start(self, started: object) -> None:
        while self._unsaid:
            self._unsaid.pop()()

    def on_end(self, ended: object) -> None:
        pass


def announcing_compilation(tell: Callable[[str], None]) -> AbstractContextManager[None]:
    """Say so, once, if a kernel within the block is not in the cache yet."""
    listening: AbstractContextManager[None]
    listening = event.install_listener("numba:compile", _FirstCompilation(tell))
    return listening


def thread_count() -> int:
    """All cores, unless NUMBA_NUM_THREADS or ``numba.set_num_threads`` asks for fewer."""
    return int(numba.get_num_threads())


def in_threads(work: Callable[[slice], object], count: int, smallest: int) -> None:
    """Call ``work`` on slices that cover ``range(count)``, none shorter than ``smallest``."""
    nested = threading.current_thread().name.startswith(_WORKER)  # waiting there would deadlock
    threads = thread_count() if count >= 2 * smallest and not nested else 1
    if threads == 1:
        work(slice(0, count))
        return
    # Several slices for each thread, so that one busy core does not hold up the rest.
    edges = np.linspace(0, count, min(8 * threads, count // smallest) + 1).astype(int)
    list(_pool(threads, os.getpid()).map(work, [slice(*pair) for pair in pairwise(edges)]))


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """One pool for each process, since threads do not survive a fork."""
    return ThreadPoolExecutor(threads, thread_name_prefix=_WORKER)
