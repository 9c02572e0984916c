"""The run folder and its ``result.json``."""

import json
import math
import os
from collections.abc import Mapping
from contextlib import AbstractContextManager
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from mesoq import instruments
from mesoq.errors import InputError
from mesoq.files import replacing
from mesoq.instruments.guard.lock import exclusive

PathLike = str | os.PathLike[str]

FORMAT = 1
RESULT = "result.json"
READINGS = "readings.db"
REPORT = "report.html"
STATION_COPY = "station.yaml"
_REQUIRED = {"procedure": str, "status": str, "parameters": dict, "station": str}


def check_unused(folder: Path) -> None:
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise InputError(f"the output folder {folder} is already in use; choose another --out")


def claim(folder: Path | None, procedure: str) -> Path:
    """Make the folder this run's own, even against another run that starts at the same moment."""
    stem = f"{procedure}-{datetime.now():%Y%m%d-%H%M%S}"
    numbered = (Path("runs", stem if n == 1 else f"{stem}-{n}") for n in count(1))
    for candidate in numbered if folder is None else [folder]:
        try:
            candidate.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot create the folder {candidate}: {error.strerror}") from None
        try:
            (candidate / RESULT).touch(exist_ok=False)
        except FileExistsError:
            continue
        except OSError as error:
            raise InputError(f"cannot write to the folder {candidate}: {error.strerror}") from None
        return candidate.resolve()
    raise InputError(f"the output folder {folder} is already in use; choose another --out")


def sole_writer(folder: Path) -> AbstractContextManager[None]:
    return exclusive(folder / ".lock", f"the run in {folder} is still going, in another process")


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    """Replace ``path`` atomically. A number that is not finite becomes null."""
    text = json.dumps(_plain(content), indent=2, ensure_ascii=False, allow_nan=False)
    with replacing(path) as draft:
        draft.write_text(text + "\n", encoding="utf-8", errors="backslashreplace")


def read_result(folder: Path) -> dict[str, Any]:
    """The ``result.json`` of a run. A damaged or newer one is refused, and left as it is."""
    if not (folder / RESULT).is_file():
        raise InputError(f"{folder} is not a run folder: it has no {RESULT}")
    try:
        result = json.loads((folder / RESULT).read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"the run in {folder} is damaged: {RESULT}: {error}") from None
    if not isinstance(result, dict) or not isinstance(result.get("format"), int):
        raise InputError(f"the run in {folder} is damaged: {RESULT} states no format")
    if result["format"] > FORMAT:
        raise InputError(
            f"the run in {folder} has format {result['format']}, from a newer mesoq; "
            f"this one reads up to format {FORMAT}"
        )
    for key, kind in _REQUIRED.items():
        if not isinstance(result.get(key), kind):
            raise InputError(f"the run in {folder} is damaged: {RESULT} lacks its {key}")
    return result


def station_of(folder: Path, result: Mapping[str, Any], named: PathLike | None) -> Path:
    """The station for a stored run: the one named, else the file that it used.

    Old limits must never drive a new sample, so on hardware any doubt is left to the user.
    """
    used, local = Path(result["station"]), Path(STATION_COPY)
    if named:
        return instruments.find_station(named).resolve()
    if not used.is_file():
        if result.get("uses_hardware") or "replays" in (result.get("backend") or {}):
            raise InputError(f"the run's station file, {used}, is gone; name one with --station")
        return instruments.find_station(folder / STATION_COPY).resolve()
    if result.get("uses_hardware") and _is_rack(local) and not local.samefile(used):
        raise InputError(f"the run used {used}, but ./{local} is a rack too; choose with --station")
    return used


def _is_rack(station: Path) -> bool:
    try:
        kind, _ = instruments.check_entry(station, "conductor")
    except InputError:
        return False
    return bool(getattr(kind, "moves_hardware", False))


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, Path) else value
