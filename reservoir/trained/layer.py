"""A conductor as a layer of a torch network."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mesoq.errors import FaultError, InputError
from mesoq.reservoir.device.calibrated import CalibratedDevice
from mesoq.reservoir.device.patterns import PatternChoice
from mesoq.reservoir.device.probe import Probe
from mesoq.reservoir.device.tables import MAX_READINGS, measure_once
from mesoq.reservoir.trained.lookup import look_up
from mesoq.reservoir.trained.surface import Surface


class ConductorLayer(torch.nn.Module):
    """G(V): gate voltages (..., gates) in volts -> conductances (...) in e^2/h.

    Making the layer calibrates an open ``conductor`` and measures a table, which moves its gates.
    The table spans the two strongest of ``gates``, by default of all; ``layer.gates`` names them.
    Gradients always come from that table. So do the outputs, unless ``on_device`` is set: then each
    forward pass measures its voltages on the conductor, through its limits and interlocks.

    A voltage beyond ``low_V`` or ``high_V``, which lie within the gate's swing, is clipped and has
    no gradient. ``centre_V + correlation_V * x`` suits a network's output x of order one.
    ``amplitude`` (in volts), ``max_patterns`` and ``seed`` are those of ``mesoq run``.
    """

    values: Tensor
    low_V: Tensor
    high_V: Tensor
    correlation_V: Tensor

    def __init__(
        self,
        conductor: Any,
        gates: Sequence[str] | None = None,
        *,
        on_device: bool = False,
        amplitude: float | None = None,
        max_patterns: int = 4096,
        seed: int = 0,
    ) -> None:
        super().__init__()
        if not hasattr(conductor, "short_path"):
            raise InputError(
                f"ConductorLayer needs an open conductor, from open_conductor(), not {conductor!r}"
            )
        if amplitude == 0:
            raise InputError("amplitude must be above zero, or None to leave it to the calibration")
        self.conductor, self.on_device = conductor, on_device
        self._candidates = [gates] if isinstance(gates, str) else gates
        self._choice = PatternChoice(
            max_patterns=max_patterns, amplitude=amplitude or 0.0, seed=seed
        )
        self._rng = self._choice.rng("layer")
        self.recalibrate()

    def recalibrate(self) -> None:
        """Measure the table again, as after a charge jump. It keeps to the same gates."""
        probe = Probe.of(self.conductor, gates=self._candidates)
        device = CalibratedDevice.prepare(probe, self._choice)
        if device.table is None or not device.table.responds:
            raise FaultError("the sample does not respond to its gates, so it has no gradient")
        surface = Surface.measured(device.volts, device.table)
        moving = surface.moving
        self.gates = self._candidates = tuple(probe.names[gate] for gate in moving)
        self.noise_e2_h = surface.noise
        low, high = surface.low_V[moving], surface.high_V[moving]
        widths_V = surface.widths[: len(moving)] * (high - low) / 2
        buffers = {
            "values": surface.values,
            "low_V": low,
            "high_V": high,
            "correlation_V": widths_V,
        }
        for name, array in buffers.items():
            old = getattr(self, name, torch.empty(0))
            self.register_buffer(name, torch.from_numpy(array).to(old))

    @property
    def centre_V(self) -> Tensor:
        """The middle of the table, (gates,): each gate's operating point."""
        return (self.low_V + self.high_V) / 2

    def forward(self, volts: Tensor) -> Tensor:
        """The conductance at each pattern of voltages."""
        if volts.shape[-1:] != self.low_V.shape or not volts.is_floating_point():
            raise InputError(
                f"expected volts of shape (..., {len(self.gates)}) for {', '.join(self.gates)}, "
                f"not {volts.dtype} of shape {tuple(volts.shape)}"
            )
        if volts.isnan().any():
            raise InputError("the voltages hold NaN; the network has diverged")
        clipped = volts.clamp(self.low_V.to(volts), self.high_V.to(volts))
        places = ((clipped - self.centre_V) / (self.high_V - self.centre_V)).to(volts)
        places = places.expand(*volts.shape[:-1], 2).reshape(1, 1, -1, 2)
        tabled = look_up(self.values[None].to(volts), places).reshape(volts.shape[:-1])
        if not self.on_device or not volts.numel():
            return tabled
        return self._measured(clipped).to(volts).reshape(tabled.shape) + (tabled - tabled.detach())

    def _measured(self, volts: Tensor) -> Tensor:
        patterns = volts.detach().reshape(-1, len(self.gates)).cpu().double().numpy()
        if len(patterns) > MAX_READINGS:
            raise InputError(f"{len(patterns):,} readings are past the limit of {MAX_READINGS:,}")
        probe = Probe.of(self.conductor, gates=self.gates).within(self._choice.amplitude)
        # The swing has the last word: single precision rounds, and a state may be another sample's.
        offsets = np.clip(patterns - probe.operating_point, -probe.swing, probe.swing)
        return torch.from_numpy(measure_once(probe, "layer", probe.volts(offsets), self._rng))

    def extra_repr(self) -> str:
        """The gates, and where the outputs come from."""
        return f"gates={self.gates}, on_device={self.on_device}"
