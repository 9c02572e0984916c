"""A trained network as a stored model, which sends each new item through the sample."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from mesoq.errors import InputError
from mesoq.reservoir.arrays import Arrays
from mesoq.reservoir.device.calibrated import Responder
from mesoq.reservoir.task import Demand
from mesoq.reservoir.trained.applying import TOLERANCE, apply
from mesoq.reservoir.trained.frames import frames_of
from mesoq.reservoir.trained.network import Network
from mesoq.reservoir.trained.surface import Surface
from mesoq.typing import Floats

BLOCK = 1024  # readings between two checks of the sample: about six minutes on a rack


def surface_of(responder: Responder) -> Surface:
    """The surface of the device's table, or of a control."""
    if responder.control is not None:
        return Surface.exact(responder.volts, responder.control.values)
    assert responder.table is not None
    return Surface.measured(responder.volts, responder.table)


@dataclass(frozen=True)
class TrainedModel:
    """Trained masks and their readout. It answers without torch."""

    kind: ClassVar[str] = "trained"

    network: Network

    def demand(self, responder: Responder) -> Demand:
        """Each item is applied, whatever the table."""
        return Demand(self.network.readings, not responder.applies, block=BLOCK)

    def predict(self, inputs: NDArray[Any], responder: Responder, call: int = 0) -> Floats:
        """Outputs (items, outputs) from real readings. A sample that has changed gives none."""
        network, frames = self.network, frames_of(inputs)
        stage, rng = f"new items, batch {call + 1}", np.random.default_rng(call)
        if not responder.applies:
            return network.readout(rng.normal(network.expected(frames), network.surface.noise))
        readings, change = apply(
            responder.probe, stage, network.surface, network.places(frames), rng
        )
        if change > TOLERANCE * network.surface.height:
            raise InputError(
                f"the sample no longer follows the model's table: readings are off by {change:.3g} "
                "e^2/h beyond the noise; mesoq predict --recalibrate takes a new table and retunes"
            )
        return network.readout(readings)

    def arrays(self) -> dict[str, Any]:
        """Everything that `from_arrays` needs."""
        return self.network.arrays()

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """The inverse of `arrays`."""
        return cls(Network.from_arrays(arrays))
