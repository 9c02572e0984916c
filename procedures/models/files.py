"""A trained model in a run folder: ``model.json`` and the arrays that it names."""

import hashlib
import json
import zipfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from mesoq.errors import InputError
from mesoq.files import Json
from mesoq.procedures.folder import FORMAT, write_json
from mesoq.procedures.migrations import migrate_model
from mesoq.reservoir.arrays import Arrays, save_arrays

_DAMAGE = OSError, ValueError, LookupError, TypeError, RecursionError, zipfile.BadZipFile


def save_model(folder: Path, kind: str, description: Json, arrays: Arrays) -> None:
    """Store a model. The description holds the arrays' checksum, so half a model never opens."""
    save_arrays(folder / "model.npz", arrays)
    header = {"format": FORMAT, "kind": kind, "sha256": _checksum(folder)}
    write_json(folder / "model.json", {**header, **description})


def model_kind(folder: Path) -> str:
    """The kind of the model in a run folder, without reading its arrays."""
    with _described(folder) as description:
        return str(description["kind"])


@contextmanager
def open_model(folder: Path, kinds: Collection[str]) -> Iterator[tuple[dict[str, Any], Arrays]]:
    """The description and the arrays of a model of one of these kinds, in the present format.

    Whatever the block finds missing or misshapen is damage.
    """
    with _described(folder) as description:
        if description["kind"] not in kinds:
            found = f"{folder} holds a model of kind {description['kind']!r}"
            raise InputError(f"{found}, not {' or '.join(map(repr, kinds))}")
        if description["sha256"] != _checksum(folder):
            raise ValueError("model.npz does not match its checksum")
        with np.load(folder / "model.npz", allow_pickle=False) as archive:
            arrays = dict(archive)
        migrate_model(description, arrays)
        yield description, arrays


@contextmanager
def _described(folder: Path) -> Iterator[Json]:
    if not (folder / "model.json").exists():
        raise InputError(f"{folder} holds no model: it has no model.json")
    try:
        description = json.loads((folder / "model.json").read_bytes())
        if description["format"] > FORMAT:
            raise InputError(
                f"the model in {folder} has format {description['format']}, from a newer mesoq"
            )
        yield description
    except InputError:
        raise
    except _DAMAGE as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(f"the model in {folder} is damaged: {cause}") from None


def _checksum(folder: Path) -> str:
    with (folder / "model.npz").open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
