"""The run folder and its ``result.json``."""

import json
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from mesoq import instruments
from mesoq.errors import InputError
from mesoq.files import replacing
from mesoq.instruments.guard.lock import InUse, exclusive

PathLike = str | os.PathLike[str]
Result = Mapping[str, Any]  # the content of a result.json

FORMAT = 3
RESULT = "result.json"
READINGS = "readings.db"
LOSSES = "losses.npz"  # of each test item, in one of several seeds
REPORT = "report.html"
STATION_COPY = "station.yaml"
_LOCK = ".lock"
_DEBRIS = {_LOCK, f"{RESULT}.partial"}  # of a run that was killed before it began
ALARMS = ("trip", "could_not_park")  # the kinds of event that a user must not miss
# What using a stored file raises, where that is torn or misshapen.
DAMAGE = LookupError, TypeError, ValueError, AttributeError, EOFError, BadZipFile
# What readers of a result rely on. "*" stands for every key, and a key with "?" may be missing.
_NUMBER = int | float
_GATES = {"*": {"operating_point_V": _NUMBER, "swing_V": _NUMBER}}
_CONDITIONS = {"axes?": {"*": {"value": _NUMBER | None}}}
_SCORES = {"test_mse?": _NUMBER | list | None}
_SHAPE = {
    "procedure": str,
    "status": str,
    "parameters": {"over?": str},
    "seed?": int,
    "inputs_digest?": str,
    "station": str,
    "started": str,
    "working_directory": str,
    "idle_parameters?": [str],
    "chosen?": {},
    "backend?": {
        "backend": str,
        "sample": str,
        "cooldown": object,
        "simulated": object,
        "settings": {"gates?": _GATES},
    },
    "tuning": _GATES,
    "conditions": {
        "start?": _CONDITIONS,
        "end?": _CONDITIONS,
        "interlocks?": {"*": {"time": list, "value": list, "unit": str}},
    },
    "metrics": _SCORES,
    "controls": {"*": _SCORES},
    "details": {"per_seed?": [{"seed": int, "metrics": {}}]},
    "versions": {},
    "events": [{"time": str, "kind": str, "message": str}],
    "resumed": list,
    "summary": [str],
}
_WHEN_UNWRITTEN = {
    str: ("started", "working_directory"),
    dict: ("conditions", "metrics", "controls", "details", "versions", "tuning"),
    list: ("events", "resumed", "summary"),
}
_IN_USE = "the output folder {} is already in use; choose another --out"
_LONGEST_NAME = 255  # bytes
_LONGEST_PATH = 450  # SQLite opens none of over 512


def check_unused(folder: Path | None) -> None:
    """Refuse a run folder that is in use, or whose path could not hold a database."""
    whole = (folder or Path("runs")).absolute()
    try:
        lengths = [len(name.encode()) for name in whole.parts]
    except UnicodeEncodeError:
        raise InputError(f"the path {whole} is not valid UTF-8; choose another --out") from None
    if max(lengths) > _LONGEST_NAME or sum(lengths) + len(lengths) > _LONGEST_PATH:
        raise InputError(
            f"the run folder's path is too long: it may have {_LONGEST_PATH} bytes, and "
            f"{_LONGEST_NAME} in one name; choose another --out"
        )
    try:
        files = folder.iterdir() if folder and folder.is_dir() else ()
        if (folder and folder.is_file()) or {path.name for path in files} - _DEBRIS:
            raise InputError(_IN_USE.format(folder))
    except OSError as error:
        raise InputError(f"cannot use the folder {folder}: {error.strerror}") from None


@contextmanager
def claim(folder: Path | None, result: Result) -> Iterator[Path]:
    """Hold a folder for a new run, even against another run that starts at the same moment.

    Its first ``result`` appears whole, so a kill leaves a run that resumes, or an unused folder.
    """
    stem = f"{result['procedure']}-{datetime.now():%Y%m%d-%H%M%S}"
    numbered = (Path("runs", stem if n == 1 else f"{stem}-{n}") for n in count(1))
    for candidate in numbered if folder is None else [folder]:
        with ExitStack() as holding:
            try:
                candidate.mkdir(parents=True, exist_ok=True)
                holding.enter_context(sole_writer(candidate))
                if (candidate / RESULT).exists():
                    continue
                write_json(candidate / RESULT, result)
            except InUse:
                continue
            except OSError as error:
                raise InputError(
                    f"cannot write to the folder {candidate}: {error.strerror}"
                ) from None
            yield candidate.resolve()
            return
    raise InputError(_IN_USE.format(folder))


def sole_writer(folder: Path) -> AbstractContextManager[None]:
    """Hold the folder's lock, or refuse if another process does."""
    return exclusive(folder / _LOCK, f"the run in {folder} is still going, in another process")


def is_going(folder: Path) -> bool:
    """Whether a process is still at work in a run folder."""
    try:
        with sole_writer(folder):
            return False
    except InputError:
        return True


def is_finished(folder: Path) -> bool:
    """Whether there is a run in the folder, and it has finished."""
    return (folder / RESULT).exists() and read_result(folder)["status"] == "finished"


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    """Replace ``path`` atomically. A number that is not finite becomes null."""
    text = json.dumps(_plain(content), indent=2, ensure_ascii=False, allow_nan=False)
    with replacing(path) as draft:
        draft.write_text(text + "\n", encoding="utf-8", errors="backslashreplace")


def read_result(folder: PathLike) -> dict[str, Any]:
    """The ``result.json`` of a run. A damaged or newer one is refused, and left as it is.

    A list or table that the run never wrote, such as ``events``, is returned empty.
    """
    folder = Path(folder)
    if not (folder / RESULT).is_file():
        raise InputError(f"{folder} is not a run folder: it has no {RESULT}")
    damaged = f"the run in {folder} is damaged: {RESULT}"
    try:
        result = json.loads((folder / RESULT).read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{damaged}: {error}") from None
    if not isinstance(result, dict) or not isinstance(result.get("format"), int):
        raise InputError(f"{damaged} states no format")
    if result["format"] > FORMAT:
        raise InputError(
            f"the run in {folder} has format {result['format']}, from a newer mesoq; "
            f"this one reads up to format {FORMAT}"
        )
    result = {key: value for key, value in result.items() if value is not None}
    for kind, keys in _WHEN_UNWRITTEN.items():
        result |= {key: kind() for key in keys if key not in result}
    for place in _misshapen(result, _SHAPE):
        raise InputError(f"{damaged} has no valid {place[1:]}")
    result.setdefault("backend")
    return result


def _misshapen(value: Any, shape: Any, place: str = "") -> Iterator[str]:
    """The places within a value that lack their shape."""
    if not isinstance(value, type(shape) if isinstance(shape, dict | list) else shape):
        yield place
    elif isinstance(shape, list):
        for item in value:
            yield from _misshapen(item, shape[0], place)
    elif isinstance(shape, dict):
        for pattern, inner in shape.items():
            for key in value if pattern == "*" else [pattern.removesuffix("?")]:
                if key in value:
                    yield from _misshapen(value[key], inner, f"{place}.{key}")
                elif key == pattern:
                    yield f"{place}.{key}"


def station_of(folder: Path, result: Result, named: PathLike | None) -> Path:
    """The station for a stored run: the one named, else the file that it used.

    Old limits must never drive a new sample, so on hardware any doubt is left to the user.
    """
    used = Path(result["station"])
    local = Path(STATION_COPY)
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
