"""The station's ``circuit`` entry: which engine runs the QFWP's circuit."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from mesoq.errors import InputError
from mesoq.instruments.station.file import PACKAGED, find_station, read_station
from mesoq.instruments.station.schema import Count, Number, Strict, Text, checked
from mesoq.simulators.engine import Engine

Probability = Annotated[Number, Field(ge=0, le=1)]
_KEYS = {
    "mesoq": (),
    "cudaq": ("target", "options", "shots", "noise", "emulate", "seed"),
    "torch": ("device", "precision"),
}


class NoiseSettings(Strict):
    one_qubit: Probability = 0.0
    two_qubit: Probability = 0.0
    damping: Probability = 0.0
    readout: Probability = 0.0


class CircuitSettings(Strict):
    engine: Literal["mesoq", "cudaq", "torch"] = "mesoq"
    target: Text = "qpp-cpu"
    options: dict[str, str | bool | int | float] = Field(default_factory=dict)
    shots: Annotated[int, Field(strict=True, gt=0)] | None = None
    noise: NoiseSettings = NoiseSettings()
    emulate: Annotated[bool, Field(strict=True)] = False
    seed: Count = 0
    device: Text = "cpu"
    precision: Literal["fp64", "fp32"] = "fp64"

    @model_validator(mode="after")
    def _refuse_what_would_be_ignored(self) -> Self:
        if unused := sorted(self.model_fields_set - {"engine", *_KEYS[self.engine]}):
            owner = next(engine for engine, keys in _KEYS.items() if unused[0] in keys)
            raise ValueError(f"{unused[0]} is a key of engine: {owner}, not of {self.engine}")
        return self

    def build(self) -> Engine:
        """Raises InputError if this machine cannot run it. Contacts no processor."""
        if self.engine == "cudaq":
            from mesoq.simulators.engines.cudaq_circuit import Noise
            from mesoq.simulators.engines.cudaq_engine import CudaqEngine

            noise = Noise(**self.noise.model_dump())
            return CudaqEngine(
                self.target, self.options, self.shots, noise, self.emulate, self.seed
            )
        if self.engine == "torch":
            if find_spec("torch") is None:
                raise InputError('torch is not installed; in the clone, run pip install ".[qfwp]"')
            from mesoq.simulators.engines.torch_engine import TorchEngine

            return TorchEngine(self.device, self.precision)
        from mesoq.simulators.circuit import ExactEngine

        return ExactEngine()


def open_engine(station: str | os.PathLike[str] | None = None) -> Engine:
    """The engine that the station names, or the built-in one if it has no ``circuit``."""
    path = find_station(station)
    try:
        content = read_station(path)
        if "circuit" not in content.entries:
            return CircuitSettings().build()
        entry = content.entry("circuit")
        if entry.type == "mesoq.instruments.Circuit":  # spared the second that QCoDeS takes
            return checked(CircuitSettings, entry.arguments, "circuit").build()
    except InputError as error:
        raise InputError(f"{path}: {error}") from None

    from mesoq.instruments.station.circuit_entry import Circuit
    from mesoq.instruments.station.loading import load_entry

    with load_entry(path, "circuit", Circuit) as circuit:
        return circuit.engine


def shipped_engines() -> dict[Path, str | None]:
    """Each shipped station file for an engine, and why this machine cannot run it, if it cannot."""
    found: dict[Path, str | None] = {}
    for path in sorted(PACKAGED.glob("*.yaml")):
        if path.name.startswith(("cudaq-", "torch-")):
            try:
                open_engine(path)
                found[path] = None
            except InputError as error:
                found[path] = str(error).removeprefix(f"{path}: ")
    return found
