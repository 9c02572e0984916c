"""Series by name, with settings after colons: ``jaynes-cummings:decay=0.1:points=5000``."""

from dataclasses import fields
from typing import Any

from mesoq.errors import InputError
from mesoq.reservoir.series.record import Series
from mesoq.simulators import dynamics

QUANTITIES = {"jaynes-cummings": "qubit excitation", "transmon": "resonator quadrature"}


def is_generated(data: str) -> bool:
    return data.partition(":")[0].strip().lower() in dynamics.MODELS


def generate(data: str) -> Series:
    name, *pairs = (part.strip() for part in data.lower().split(":"))
    kinds: dict[str, Any] = {field.name: field.type for field in fields(dynamics.MODELS[name])}
    kinds["solver"] = str
    settings = {}
    for pair in pairs:
        key, _, text = (part.strip() for part in pair.partition("="))
        if key not in kinds:
            raise InputError(f"{name} has no setting '{key}'; it has {', '.join(kinds)}")
        if key in settings:
            raise InputError(f"{data} sets {key} twice")
        try:
            settings[key] = kinds[key](text)
        except ValueError:
            kind = "a whole number" if kinds[key] is int else "a number"
            raise InputError(f"{name}: {key} must be {kind}, got '{text}'") from None

    solver = settings.pop("solver", "exact")
    model = dynamics.MODELS[name](**settings)
    if solver != "exact":
        raise InputError(f"{name}: solver must be exact, got '{solver}'")
    values = dynamics.trace(model)
    return Series(values, ":".join([name, *pairs]), QUANTITIES[name], dynamics.times(model))
