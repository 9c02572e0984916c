"""How kernels are compiled, and how their work is spread over the cores."""

import hashlib
import inspect
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])

_IMPORT = re.compile(r"^from (mesoq[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_WORKER = "mesoq-kernel"
# Fused multiply-adds, but no reordering of sums and no assumption that NaN cannot occur.
_OPTIONS = {"cache": True, "nogil": True, "error_model": "numpy", "fastmath": {"contract"}}


def kernel(function: Function, **options: bool) -> Function:
    """Compile with Numba, cached on disk, free of the interpreter's lock."""
    return cast(Function, numba.njit(**_OPTIONS, **options)(fingerprinted(function)))


def fingerprinted(function: Function) -> Function:
    """Add a hash of its sources to a kernel's name, under which Numba files the compiled code.

    Numba itself notices a change only in the kernel's own file.
    """
    function.__qualname__ += f"_{_source_digest(function.__module__)}"
    return function


def inlined(function: Function) -> Function:
    """Compile a helper into its callers, so that their loops still vectorise."""
    return kernel(function, forceinline=True)


@cache
def _source_digest(module: str) -> str:
    """A hash of a module's source, and of each module of mesoq that it imports, however deeply."""
    found = [module]
    for name in found:
        for package, names in _IMPORT.findall(_source(name)):
            imported = [package, *(f"{package}.{word}" for word in re.findall(r"\w+", names))]
            found += [new for new in imported if new in sys.modules and new not in found]
    return hashlib.sha256("".join(map(_source, found)).encode()).hexdigest()[:10]


@cache
def _source(module: str) -> str:
    return Path(inspect.getfile(sys.modules[module])).read_text(encoding="utf-8")


class _Notice(event.Listener):  # type: ignore[misc]
    """Explains the wait when one of our kernels is not in the cache yet."""

    def __init__(self) -> None:
        self.tell: Callable[[str], None] = lambda line: print(line, file=sys.stderr)
        self._said = False

    def on_start(self, started: Any) -> None:
        if not self._said and started.data["dispatcher"].py_func.__module__.startswith("mesoq."):
            self._said = True
            self.tell("Compiling kernels, once for this installation...")

    def on_end(self, ended: object) -> None:
        pass


_notice = _Notice()
event.register("numba:compile", _notice)


@contextmanager
def announcing_compilation(tell: Callable[[str], None]) -> Iterator[None]:
    """Within the block, the notice goes to ``tell`` and not to standard error."""
    usual, _notice.tell = _notice.tell, tell
    try:
        yield
    finally:
        _notice.tell = usual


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
