"""Changing the gates' keys in the text of a station file, and keeping its comments."""

import io
from collections.abc import Mapping
from typing import Any

from ruamel.yaml import YAML

from mesoq.errors import InputError

_WIDTH = 4096  # so that no line is folded


def with_gates_changed(content: bytes, changes: Mapping[str, Mapping[str, Any]]) -> bytes:
    """A file's content with these keys of these gates set, and every other gate's as they were."""
    yaml = YAML()
    yaml.width = _WIDTH
    yaml.preserve_quotes = True
    yaml.default_flow_style = None
    station = yaml.load(content.replace(b"\r\n", b"\n"))
    gates = station["instruments"]["conductor"]["init"].get("gates")
    if not isinstance(gates, dict) or changes.keys() - gates.keys():
        raise InputError(f"the station file does not give the keys of {', '.join(changes)}")
    # One gate's entry may be the anchor that others repeat, or merge into theirs.
    wanted = {name: {**entry, **changes.get(name, {})} for name, entry in gates.items()}
    passed_on = {key for name in changes if gates[name].anchor.value for key in changes[name]}
    seen = set()
    for name, entry in gates.items():
        if id(entry) in seen:
            gates[name] = wanted[name]
            continue
        seen.add(id(entry))
        inherited = passed_on - dict(entry.non_merged_items()).keys()
        for key, value in wanted[name].items():
            if key in inherited or entry.get(key) != value:
                entry[key] = value
    written = io.BytesIO()
    yaml.dump(station, written)
    ending = b"\r\n" if b"\r\n" in content else b"\n"
    return written.getvalue().replace(b"\n", ending)
