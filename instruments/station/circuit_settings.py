"""The keys of the station's ``circuit`` entry, and the engine that they describe."""

from importlib.util import find_spec
from typing import Annotated, Literal, Self

from pydantic import Field, StrictBool, StrictInt, model_validator

from mesoq.errors import InputError
from mesoq.instruments.station.schema import Count, Number, Strict, Text
from mesoq.simulators.engine import Engine

Probability = Annotated[Number, Field(ge=0, le=1)]
_KEYS = {
    "mesoq": (),
    "cudaq": ("target", "options", "shots", "noise", "emulate", "seed"),
    "torch": ("device", "precision"),
}


class NoiseSettings(Strict):
    """The probability of each kind of error, for one gate or one reading."""

    one_qubit: Probability = 0.0
    two_qubit: Probability = 0.0
    damping: Probability = 0.0
    readout: Probability = 0.0


class CircuitSettings(Strict):
    """The entry's keys. Each engine takes only its own."""

    engine: Literal["mesoq", "cudaq", "torch"] = "mesoq"
    target: Text = "qpp-cpu"
    options: dict[str, str | bool | int | float] = Field(default_factory=dict)
    shots: StrictInt | None = Field(default=None, gt=0)
    noise: NoiseSettings = NoiseSettings()
    emulate: StrictBool = False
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
