"""A trained network as a stored model, which sends each new item through the sample."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from mesoq.errors import InputError
from mesoq.reservoir.arrays import Arrays
from mesoq.reservoir.device.calibrated import Responder
from mesoq.reservoir.device.tables import MeasuredTable
from mesoq.reservoir.task import Demand
from mesoq.reservoir.trained.applying import Applier
from mesoq.reservoir.trained.network import Network
from mesoq.reservoir.trained.surface import Surface
from mesoq.typing import Floats

BLOCK = 1024  # patterns between two checks of the sample: about seven minutes on a rack

_fitted: WeakKeyDictionary[MeasuredTable, Surface] = WeakKeyDictionary()


def surface_of(responder: Responder) -> Surface:
    """The surface of a control, or of the device's table. Searches and backtests share the fit."""
    if responder.control:
        return Surface.exact(responder.volts, responder.control.values)
    assert responder.table is not None
    if responder.table not in _fitted:
        _fitted[responder.table] = Surface.measured(responder.volts, responder.table)
    return _fitted[responder.table]


@dataclass(frozen=True)
class TrainedModel:
    """Trained masks and their readout."""

    kind: ClassVar[str] = "trained"

    network: Network

    def demand(self, responder: Responder) -> Demand:
        """Each item is applied, whatever the table."""
        return Demand(self.network.patterns, not responder.applies, block=BLOCK)

    def predict(self, inputs: NDArray[Any], responder: Responder, call: int = 0) -> Floats:
        """Outputs (items, outputs) from real readings. A sample that has changed gives none."""
        network = self.network
        rng = np.random.default_rng(call)
        if not responder.applies:
            return network.outputs(rng.normal(network.expected(inputs), network.surface.noise))
        applier = Applier(responder.probe, responder.choice.channels, network.surface)
        stage = f"new items, batch {call + 1}"
        readings = applier.read(stage, network.places(inputs), rng)
        if (change := applier.change()) and applier.confirms(stage, change, rng):
            raise InputError(
                f"the sample no longer follows its model: readings are off by {change.size:.0%} of "
                "its fluctuations; fit it again, for a run with mesoq predict --recalibrate"
            )
        return network.outputs(readings)

    def arrays(self) -> Arrays:
        """Everything that `from_arrays` needs."""
        return self.network.arrays() | self.network.surface.arrays()

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """The inverse of `arrays`."""
        return cls(Network.from_arrays(Surface.from_arrays(arrays), arrays))
