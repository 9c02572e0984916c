"""A trained model in a run folder: ``model.json`` and the arrays that it names."""

import hashlib
import json
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from mesoq.errors import InputError
from mesoq.procedures.folder import write_json
from mesoq.reservoir.arrays import Arrays, save_arrays

FORMAT = 2


def save_model(folder: Path, kind: str, description: Mapping[str, Any], arrays: Arrays) -> None:
    """Store a model. The description holds the arrays' checksum, so half a model never opens."""
    save_arrays(folder / "model.npz", arrays)
    header = {"format": FORMAT, "kind": kind, "sha256": _checksum(folder / "model.npz")}
    write_json(folder / "model.json", header | dict(description))


def model_kind(folder: Path) -> str:
    """The kind of the model in a run folder, without reading its arrays."""
    with _reading(folder):
        return str(_description(folder)["kind"])


@contextmanager
def open_model(folder: Path, kind: str) -> Iterator[tuple[dict[str, Any], Arrays]]:
    """The description and the arrays. Whatever the block finds missing or misshapen is damage."""
    with _reading(folder):
        description = _description(folder)
        if description["kind"] != kind:
            raise InputError(
                f"{folder} holds a model of kind {description['kind']!r}, not {kind!r}"
            )
        if description["sha256"] != _checksum(folder / "model.npz"):
            raise ValueError("model.npz does not match its checksum")
        with np.load(folder / "model.npz", allow_pickle=False) as arrays:
            yield description, arrays


def _description(folder: Path) -> dict[str, Any]:
    if not (folder / "model.json").exists():
        raise InputError(f"{folder} holds no model: it has no model.json")
    description: dict[str, Any] = json.loads((folder / "model.json").read_bytes())
    if description["format"] > FORMAT:
        raise InputError(
            f"the model in {folder} has format {description['format']}, from a newer mesoq"
        )
    return description


@contextmanager
def _reading(folder: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (
        OSError,
        ValueError,
        LookupError,
        TypeError,
        RecursionError,
        zipfile.BadZipFile,
    ) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(f"the model in {folder} is damaged: {cause}") from None


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
