"""What of a run's result may be published: nothing that names a computer or a folder."""

import re
from collections.abc import Mapping
from pathlib import PureWindowsPath
from typing import Any

from mesoq.procedures.folder import STATION_COPY, Result

# Only what is listed here is kept, since a lab's own backend may store anything.
_OF_THE_RESULT = {
    "format", "procedure", "status", "started", "finished", "parameters", "seed", "chosen",
    "idle_parameters", "inputs_digest", "versions", "engine", "uses_hardware", "tuning",
    "summary", "metrics", "controls", "details",
}  # fmt: skip
_OF_THE_BACKEND = {"backend", "sample", "cooldown", "simulated", "gates", "channels", "instruments"}
_OF_THE_SETTINGS = {
    "sample", "cooldown", "gates", "differences", "readout", "channels", "wire", "dot", "noise_e2_h"
}  # fmt: skip
_OF_THE_CONDITIONS = {"axes", "fixed_gates", "operating_point", "meters", "sources"}

_PATH_OPTIONS = {"data", "test", "model"}
_ADDRESS = re.compile(r"\w+://\S+|\S+::\S+|\b\d{1,3}(\.\d{1,3}){3}\b")
_FOLDERS = re.compile(r"(?<![^\s(\"'])(?:[A-Za-z]:|~|\.+|\\)?[\\/](?:[^\\/\s]+[\\/])+")


def public_result(result: Result) -> dict[str, Any]:
    """The result without its events, addresses and paths. A file keeps its bare name."""
    kept = _only(result, _OF_THE_RESULT) | {"backend": None, "station": STATION_COPY}
    if backend := result["backend"]:
        settings = _only(backend["settings"], _OF_THE_SETTINGS)
        kept["backend"] = _only(backend, _OF_THE_BACKEND) | {"settings": settings}
    kept["conditions"] = {
        moment: _only(conditions, _OF_THE_CONDITIONS)
        for moment, conditions in _only(result["conditions"], {"start", "end"}).items()
    }
    given = result["parameters"]
    kept["parameters"] = _only(given, given.keys() - {"scheduler"})
    named = _only(given, _PATH_OPTIONS).values()
    paths = [path for listed in named for path in str(listed).split(",") if path]
    return dict(_cleaned(kept, [*paths, result["station"]]))


def _only(content: Mapping[str, Any], keys: set[str]) -> dict[str, Any]:
    return {key: value for key, value in content.items() if key in keys}


def _cleaned(value: Any, paths: list[str]) -> Any:
    if isinstance(value, Mapping):
        return {_cleaned(key, paths): _cleaned(item, paths) for key, item in value.items()}
    if isinstance(value, list):
        return [_cleaned(item, paths) for item in value]
    if not isinstance(value, str):
        return value
    for path in paths:
        if name := PureWindowsPath(path).name:  # this kind of path splits at both kinds of slash
            value = value.replace(path, name)
    return _FOLDERS.sub("", _ADDRESS.sub("(address)", value))
