"""LAPACK's Cholesky routines without the interpreter's lock, which SciPy's wrappers hold.

Threads inside BLAS change its rounding. So each call runs on one thread, and separate calls run
side by side: one seed then gives one result on any number of cores.
"""

import ctypes
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache
from importlib import import_module
from typing import Any, TypeVar

import numpy as np
from numba.extending import get_cython_function_address
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from mesoq.simulators.compiled import in_threads

_BLOCK = 64
Matrix = NDArray[Any]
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


def one_blas_thread() -> AbstractContextManager[object]:
    limit: AbstractContextManager[object] = _libraries().limit(limits=1, user_api="blas")
    return limit


@cache
def _libraries() -> ThreadpoolController:
    import_module("scipy.linalg.cython_lapack")  # SciPy brings a BLAS of its own
    return ThreadpoolController()


def solve(matrix: Matrix, right: Matrix) -> Matrix:
    """matrix^-1 right, from a positive definite C array's lower triangle, which is overwritten."""
    size, solution = len(matrix), np.array(right, matrix.dtype, order="F")
    _lapack("posv", matrix.dtype, size, solution.shape[1], matrix, size, solution, size)
    return solution


def invert(matrix: Matrix) -> None:
    """Replace a positive definite matrix in C order by its inverse."""
    for routine in ("potrf", "potri"):
        _lapack(routine, matrix.dtype, len(matrix), matrix, len(matrix))
    # LAPACK fills one triangle. Mirrored in blocks, which stay in the cache.
    for start in range(0, len(matrix), _BLOCK):
        own, below = slice(start, start + _BLOCK), slice(start + _BLOCK, None)
        matrix[own, own] = np.tril(matrix[own, own]) + np.tril(matrix[own, own], -1).T
        matrix[own, below] = matrix[below, own].T


def _lapack(name: str, dtype: np.dtype[Any], *arguments: int | Matrix) -> None:
    prefix = {"f": "s", "d": "d"}[dtype.char]
    address = get_cython_function_address("scipy.linalg.cython_lapack", prefix + name)
    status = ctypes.c_int()
    pointers = [
        ctypes.byref(ctypes.c_int(value)) if isinstance(value, int) else value.ctypes.data
        for value in arguments
    ]
    routine = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * (len(pointers) + 2))(address)
    routine(b"U", *pointers, ctypes.byref(status))
    if status.value:
        raise np.linalg.LinAlgError(f"{name} failed with status {status.value}")
