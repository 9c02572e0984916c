"""Linear algebra on all cores, with the same result on any number of them.

Threads inside BLAS change its rounding. So each call runs on one thread, and separate calls run
side by side.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, TypeVar

import numpy as np
import scipy.linalg  # noqa: F401 (its own BLAS must be loaded before it can be limited)
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from mesoq.simulators.compiled import in_threads

Rows = NDArray[Any]
Item = TypeVar("Item")
Result = TypeVar("Result")


def side_by_side(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """``map`` over the cores, with BLAS on one thread."""
    results: list[Any] = [None] * len(items)

    def fill(part: slice) -> None:
        results[part] = map(work, items[part])

    with one_blas_thread():
        in_threads(fill, len(items), 1)
    return results


def in_blocks(work: Callable[[Rows], Rows], rows: Rows, size: int) -> Rows:
    """``work`` on so many rows at a time, side by side, which keeps its memory small."""
    if len(rows) <= size:
        return work(rows)
    starts = range(0, len(rows), size)
    return np.concatenate(side_by_side(lambda start: work(rows[start : start + size]), starts))


def one_blas_thread() -> AbstractContextManager[object]:
    """A block in which BLAS and LAPACK keep to the calling thread."""
    limit: AbstractContextManager[object] = _libraries().limit(limits=1, user_api="blas")
    return limit


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()
