"""Named arrays as models and checkpoints store them, in one NumPy archive without pickles."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from mesoq.errors import InputError
from mesoq.files import replacing

Arrays = dict[str, Any]


def save_arrays(path: Path, arrays: Arrays) -> None:
    """Write an archive, so that a crash leaves the old one or the new one."""
    with replacing(path) as draft, draft.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


@contextmanager
def stored_arrays(path: Path) -> Iterator[Arrays]:
    """Those of an archive. Whatever the block finds missing or misshapen is damage."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            arrays = dict(archive)
        yield arrays
    except (OSError, EOFError, LookupError, TypeError, ValueError, BadZipFile) as error:
        raise InputError(f"{path} is damaged: {error}") from None


def checked_arrays(arrays: Arrays, shapes: Mapping[str, tuple[int, ...]]) -> Arrays:
    """The named arrays, if they are numbers of these shapes; else a ``ValueError`` says which not.

    Single numbers come back as Python's.
    """
    found = {}
    for name, shape in shapes.items():
        if name not in arrays:
            raise ValueError(f"{name} is missing")
        array = np.asarray(arrays[name])
        if array.shape != shape or array.dtype.kind not in "fiu":
            raise ValueError(f"{name} is not {shape} numbers")
        found[name] = array if array.ndim else array.item()
    return found


def prefixed(prefix: str, arrays: Arrays) -> Arrays:
    """The arrays under the names ``prefix.name``. Values that are None are left out."""
    return {f"{prefix}.{name}": array for name, array in arrays.items() if array is not None}


def section(prefix: str, arrays: Arrays) -> Arrays:
    """The inverse of `prefixed`. Single numbers come back as Python's."""
    names = [name for name in arrays if name.startswith(f"{prefix}.")]
    found = {name.removeprefix(f"{prefix}."): np.asarray(arrays[name]) for name in names}
    return {name: array if array.ndim else array.item() for name, array in found.items()}
