"""Series by name, with settings after colons: ``jaynes-cummings:decay=0.1:points=5000``."""

from dataclasses import fields
from typing import Any

from mesoq.errors import InputError
from mesoq.reservoir.series.record import Series
from mesoq.simulators import dynamics
from mesoq.simulators.engines import cudaq_dynamics

SOLVERS = ("exact", "cudaq-cpu", "cudaq-gpu")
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
    if solver not in SOLVERS:
        raise InputError(f"{name}: solver is one of {', '.join(SOLVERS)}, got '{solver}'")
    if solver == "exact":
        values = dynamics.trace(model)
    else:
        values = cudaq_dynamics.trace(model, gpu=solver == "cudaq-gpu")
    return Series(values, ":".join([name, *pairs]), QUANTITIES[name], dynamics.times(model))
