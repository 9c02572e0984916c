"""Changing the gates' keys in the text of a station file, and keeping its comments."""

import io
from collections.abc import Mapping
from typing import Any

from ruamel.yaml import YAML

_WIDTH = 4096  # so that no line is folded


def with_gates_changed(text: str, changes: Mapping[str, Mapping[str, Any]]) -> str:
    """The text with these keys of these gates set, and every other gate's as they were."""
    yaml = YAML()
    yaml.width, yaml.preserve_quotes, yaml.default_flow_style = _WIDTH, True, None
    station = yaml.load(text)
    gates = station["instruments"]["conductor"]["init"]["gates"]
    # One gate's entry may be the anchor that others repeat, or merge into theirs.
    wanted = {name: {**entry, **changes.get(name, {})} for name, entry in gates.items()}
    seen = set()
    for name, entry in gates.items():
        if id(entry) in seen:
            gates[name] = wanted[name]
            continue
        seen.add(id(entry))
        for key, value in wanted[name].items():
            if entry.get(key) != value:
                entry[key] = value
    written = io.StringIO()
    yaml.dump(station, written)
    return written.getvalue()
