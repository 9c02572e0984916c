"""Cholesky's factor and inverse, in place and in the matrix's own precision.

SciPy's wrappers hold the interpreter's lock, so that no two could run side by side. These reach the
same routines of LAPACK through ctypes, which lets go of it.
"""

import ctypes
from typing import Any

import numpy as np
from numba.extending import get_cython_function_address
from numpy.typing import NDArray
from scipy.linalg import cho_solve

from mesoq.typing import Floats

Matrix = NDArray[Any]  # in single or double precision

_PREFIXES = {"float32": "s", "float64": "d"}


def factor(matrix: Matrix) -> Matrix:
    """Replace the upper triangle of a positive definite matrix A by U, where A = U^T U."""
    return _in_place("potrf", matrix)


def invert(root: Matrix) -> Matrix:
    """Replace a `factor` by the upper triangle of the inverse."""
    return _in_place("potri", root)


def inverse_diagonal(root: Matrix) -> Floats:
    """The diagonal of the inverse, which is quicker than all of it. It uses up the `factor`."""
    rows = np.triu(_in_place("trtri", root, b"N"))
    return np.asarray(np.einsum("ij,ij->i", rows, rows))


def solve(root: Matrix, right: Matrix) -> Floats:
    """A^-1 right, from the `factor` of A."""
    return np.asarray(
        cho_solve((root.T, True), right.astype(root.dtype), check_finite=False), float
    )


def _in_place(name: str, matrix: Matrix, *flags: bytes) -> Matrix:
    matrix = np.ascontiguousarray(matrix)
    name = _PREFIXES[matrix.dtype.name] + name
    routine = ctypes.CFUNCTYPE(None)(
        get_cython_function_address("scipy.linalg.cython_lapack", name)
    )
    size, failure = ctypes.byref(ctypes.c_int(len(matrix))), ctypes.c_int()
    # LAPACK sees the transpose, and so the lower triangle.
    routine(b"L", *flags, size, matrix.ctypes, size, ctypes.byref(failure))
    if failure:
        raise np.linalg.LinAlgError("the matrix is not positive definite")
    return matrix
