"""NumPy's .npy and .npz files as tables. Nothing is ever unpickled."""

from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
import pandas as pd

from mesoq.errors import InputError
from mesoq.reservoir.series.record import MAX_BYTES, MAX_COLUMNS, MAX_POINTS, Table


def read_array(path: Path) -> Table:
    try:
        stored = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(stored, np.ndarray):
            arrays = {"": stored}
        else:
            with stored:
                if sum(entry.file_size for entry in stored.zip.infolist()) > MAX_BYTES:
                    raise InputError(f"it unpacks to more than the limit of {MAX_BYTES:,} bytes")
                # Single numbers beside the arrays are settings, such as a sample rate.
                arrays = {name: array for name, array in stored.items() if np.ndim(array)}
    except InputError:
        raise
    except (ValueError, MemoryError, SyntaxError, TokenError) as error:
        raise InputError("it is damaged, or holds Python objects instead of numbers") from error
    named = [column for name, array in arrays.items() for column in _columns(name, array)]
    if not named:
        raise InputError("it holds no values")
    return Table(
        [pd.Series(values, copy=False) for _, values in named],
        [(name,) if name else () for name, _ in named],
        "row",
    )


def _columns(name: str, array: Any) -> list[tuple[str, Any]]:
    if array.dtype.names:
        return [column for field in array.dtype.names for column in _columns(field, array[field])]
    if array.dtype.kind not in "biufMU":
        raise InputError(f"it holds {array.dtype} values, and a series needs real numbers")
    shape, array = array.shape, np.atleast_1d(np.squeeze(array))
    if array.ndim > 2 or not array.size:
        raise InputError(f"expected the shape (points,) or (points, columns), got {shape}")
    if len(array) > MAX_POINTS:
        raise InputError(f"it has {len(array):,} rows, and the limit is {MAX_POINTS:,}")
    if array.size > len(array) * MAX_COLUMNS or array.size > MAX_BYTES // 8:
        raise InputError(f"its shape {shape} is past the limit; time must run along the first axis")
    if array.dtype.kind in "biuf":
        array = np.array(array, dtype=np.float64)
    if array.ndim == 1:
        return [(name, array)]
    return [(name and f"{name}[{index}]", column) for index, column in enumerate(array.T)]
