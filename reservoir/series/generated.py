"""Series by name, with settings after colons: ``jaynes-cummings:decay=0.1:points=5000``."""

from dataclasses import fields
from typing import Any

import numpy as np

from mesoq.errors import InputError
from mesoq.reservoir.series.record import Series, listed
from mesoq.simulators import chaos, dynamics
from mesoq.simulators.engines import cudaq_dynamics

MODELS: dict[str, Any] = dynamics.MODELS | {
    "mackey-glass": chaos.MackeyGlass,
    "lorenz": chaos.Lorenz,
}
SOLVERS = ("exact", "cudaq-cpu", "cudaq-gpu")
QUANTITIES = {"jaynes-cummings": "qubit excitation", "transmon": "resonator quadrature"}


def is_generated(data: str) -> bool:
    """Whether ``data`` names a generated system, and not a file."""
    return data.partition(":")[0].strip().lower() in MODELS


def generate(data: str, column: str = "") -> Series:
    """The series of that name and settings: the columns between commas in ``column``, or all."""
    name, *pairs = map(str.strip, data.lower().split(":"))
    kinds: dict[str, Any] = {field.name: field.type for field in fields(MODELS[name])}
    if name in QUANTITIES:
        kinds["solver"] = str
    settings = {}
    for pair in pairs:
        key, _, text = map(str.strip, pair.partition("="))
        if key not in kinds:
            raise InputError(f"{name} has no setting '{key}'; it has {listed(kinds)}")
        if key in settings:
            raise InputError(f"{data} sets {key} twice")
        try:
            settings[key] = kinds[key](text)
        except ValueError:
            kind = "a whole number" if kinds[key] is int else "a number"
            raise InputError(f"{name}: {key} must be {kind}, got '{text}'") from None

    solver = settings.pop("solver", "exact")
    model = MODELS[name](**settings)
    title = ":".join([name, *pairs])
    if name not in QUANTITIES:
        return _chaotic(model, title, column)
    if column:
        raise InputError(f"{data} is one generated series, and has no columns")
    if solver not in SOLVERS:
        raise InputError(f"{name}: solver is one of {listed(SOLVERS)}, got '{solver}'")
    if solver == "exact":
        values = dynamics.trace(model)
    else:
        values = cudaq_dynamics.trace(model, gpu=solver == "cudaq-gpu")
    return Series(values, title, QUANTITIES[name], dynamics.times(model))


def _chaotic(model: chaos.Lorenz | chaos.MackeyGlass, title: str, column: str) -> Series:
    names = tuple(column.lower().replace(",", " ").split()) or model.columns
    if len(set(names) & set(model.columns)) < len(names):
        raise InputError(f"{title} has the columns {listed(model.columns)}, not {column}")
    return Series(
        model.trace()[:, list(map(model.columns.index, names))].squeeze(),
        title,
        listed(names),
        model.step * np.arange(model.points),
        columns=names if len(names) > 1 else (),
        lyapunov_steps=model.lyapunov_time and model.lyapunov_time / model.step,
    )
