"""A trained network as a stored model, which sends each new item through the sample."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from mesoq.errors import InputError
from mesoq.reservoir.arrays import Arrays
from mesoq.reservoir.device.calibrated import Responder
from mesoq.reservoir.task import Task
from mesoq.reservoir.trained import require_torch
from mesoq.reservoir.trained.applying import TOLERANCE, apply
from mesoq.reservoir.trained.frames import frames_of
from mesoq.reservoir.trained.network import Network
from mesoq.reservoir.trained.surface import Surface
from mesoq.typing import Floats


def surface_of(responder: Responder) -> Surface:
    """The surface of the device's table, or of a control."""
    if responder.control is not None:
        return Surface.exact(responder.volts, responder.control.values)
    assert responder.table is not None
    return Surface.measured(responder.volts, responder.table)


@dataclass(frozen=True)
class TrainedModel:
    """Trained masks and their readout. Only `refitted` needs torch."""

    kind: ClassVar[str] = "trained"
    applied: ClassVar[bool] = True

    network: Network

    @property
    def readings_per_item(self) -> int:
        """How many readings one answer takes."""
        return self.network.readings

    def predict(self, inputs: NDArray[Any], responder: Responder, call: int = 0) -> Floats:
        """Outputs (items, outputs) from real readings. A sample that has changed gives none."""
        network, frames = self.network, frames_of(inputs)
        if responder.control is not None:
            return network.readout(network.expected(frames))
        stage, rng = f"new items, batch {call + 1}", np.random.default_rng(call)
        readings, change = apply(
            responder.probe, stage, network.surface, network.places(frames), rng
        )
        if change > TOLERANCE * network.surface.height:
            raise InputError(
                f"the sample no longer follows the model's table: readings are off by {change:.3g} "
                "e^2/h beyond the noise; mesoq predict --recalibrate takes a new table and retunes"
            )
        return network.readout(readings)

    def rehearsal(self) -> Callable[[NDArray[Any]], Floats]:
        """A function from inputs to outputs that reads the table, with noise, not the sample."""
        network, rng = self.network, np.random.default_rng(0)

        def outputs(inputs: NDArray[Any]) -> Floats:
            expected = network.expected(frames_of(inputs))
            return network.readout(rng.normal(expected, network.surface.noise))

        return outputs

    def refitted(self, task: Task, responder: Responder) -> Self:
        """Masks and readout, trained again through the responder's table."""
        require_torch("retuning trained masks")
        from mesoq.reservoir.trained.training import one_torch_thread, train

        split, surfaces = task.final or task.splits[0], [surface_of(responder)]
        with one_torch_thread():
            (network,) = train(
                task, split, surfaces, self.readings_per_item, responder.choice.seed, lambda: None
            )
        return replace(self, network=network)

    def arrays(self) -> dict[str, Any]:
        """Everything that `from_arrays` needs."""
        return self.network.arrays()

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """The inverse of `arrays`."""
        return cls(Network.from_arrays(arrays))
