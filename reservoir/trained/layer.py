"""A conductor as a layer of a torch network."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from mesoq.batches import SCATTERED
from mesoq.errors import FaultError, InputError
from mesoq.reservoir.device.calibrated import CalibratedDevice
from mesoq.reservoir.device.patterns import PatternChoice
from mesoq.reservoir.device.probe import Probe, listed_gates
from mesoq.reservoir.device.tables import MAX_READINGS
from mesoq.reservoir.trained.applying import FLUCTUATOR
from mesoq.reservoir.trained.surface import Surface

_GRID_KEYS = ("low_V", "high_V", "values")
Names = Sequence[str] | str | None


class ConductorLayer(torch.nn.Module):
    """G(V): gate voltages (..., gates) in volts -> conductances (...) in e^2/h.

    With ``channels`` the outputs are (..., 1 + channels): the conductance, and then those.
    ``controls`` are further gates, each held at a voltage that is trained with the network.
    Without ``gates``, the strongest ``active_gates`` are taken; ``layer.gates`` names them.

    Making the layer calibrates an open ``conductor`` and fits a model of it, which moves its gates.
    Gradients always come from that model. So do the outputs, unless ``on_device`` is set: then each
    forward pass measures its voltages on the conductor, through its limits and interlocks.
    ``ConductorLayer()`` needs no conductor, and gets all that it has from ``load_state_dict``.

    A voltage beyond ``low_V`` or ``high_V``, which lie within the gate's swing, is clipped and has
    no gradient. ``centre_V + correlation_V * x`` suits a network's output x of order one, and
    ``values`` holds outputs from all over that range.
    ``amplitude`` (in volts), ``max_patterns`` and ``seed`` are those of ``mesoq run``.
    """

    values: Tensor
    low_V: Tensor
    high_V: Tensor
    correlation_V: Tensor

    def __init__(
        self,
        conductor: Any = None,
        gates: Names = None,
        *,
        controls: Names = None,
        channels: Names = None,
        active_gates: int = 2,
        on_device: bool = False,
        amplitude: float | None = None,
        max_patterns: int = 4096,
        seed: int = 0,
    ) -> None:
        super().__init__()
        if conductor is not None and not hasattr(conductor, "short_path"):
            raise InputError(
                f"ConductorLayer needs an open conductor, from open_conductor(), not {conductor!r}"
            )
        if amplitude == 0:
            raise InputError("amplitude must be above zero, or None to leave it to the calibration")
        self.conductor = conductor
        self.on_device = on_device
        self.gates = tuple(listed_gates(gates))
        self.controls = tuple(listed_gates(controls))
        self.channels = tuple(listed_gates(channels))
        if self.controls and not self.gates:
            raise InputError("with controls, name the gates that take the inputs as well")
        self.sample = ""
        self._choice = PatternChoice(
            "trained",
            max_patterns=max_patterns,
            amplitude=amplitude or 0.0,
            seed=seed,
            active_gates=active_gates,
        )
        self._rng = self._choice.rng("layer")
        self._surface: Surface | None = None
        # Each control's offset, in correlation voltages, so that the usual learning rates suit it.
        self.offsets = torch.nn.Parameter(torch.zeros(len(self.controls))) if controls else None
        self.register_load_state_dict_pre_hook(_complete_state)  # type: ignore[no-untyped-call]
        if conductor is not None:
            self.recalibrate()

    def recalibrate(self) -> None:
        """Measure the sample again, as after a charge jump. It keeps to the same gates."""
        named = self.gates + self.controls
        count = len(named) or self._choice.active_gates
        choice = replace(self._choice, active_gates=count, channels=self.channels)
        device = CalibratedDevice.prepare(self._probe(named), choice)
        assert device.table is not None
        surface = Surface.measured(device.volts, device.table)
        if not surface.live.any():
            raise FaultError("the sample does not respond to its gates, so it has no gradient")
        self.gates = self.gates or tuple(device.driven)
        self.sample = _name_of(self.conductor)
        moving = surface.moving
        self._take(replace(surface, low_V=surface.low_V[moving], high_V=surface.high_V[moving]))

    @property
    def centre_V(self) -> Tensor:
        """The middle of each gate's range, which is near its operating point."""
        return (self.low_V + self.high_V) / 2

    @property
    def control_V(self) -> Tensor:
        """The trained voltage of each of the ``controls``."""
        surface = self._model()
        count = len(self.gates)
        low, high = torch.tensor(surface.low_V[count:]), torch.tensor(surface.high_V[count:])
        if self.offsets is None:
            return low
        widths_V = torch.tensor(surface.widths_V[count:])
        return ((low + high) / 2 + widths_V * self.offsets.cpu()).clamp(low, high)

    def forward(self, volts: Tensor) -> Tensor:
        """The outputs at each pattern of voltages."""
        surface = self._model()
        if volts.shape[-1:] != (len(self.gates),) or not volts.is_floating_point():
            raise InputError(
                f"expected volts of shape (..., {len(self.gates)}) for {', '.join(self.gates)}, "
                f"not {volts.dtype} of shape {tuple(volts.shape)}"
            )
        # In double precision, whatever the network's: half would not hold the steps of a gate.
        held = self.control_V.expand(*volts.shape[:-1], -1)
        every = torch.cat([volts.cpu().double(), held], dim=-1)
        if every.isnan().any():
            raise InputError("the voltages hold NaN; the network has diverged")
        shares = (every - torch.tensor(surface.low_V)) / torch.tensor(surface.reach_V)
        places = (shares - 1).clamp(-1, 1)
        tangents = torch.from_numpy(surface.waves.tangents(places.detach().numpy())).double()
        steps = places - places.detach()  # nil, but for their gradient
        rise = steps[..., None] * tangents[..., 1:, :]
        outputs = tangents[..., 0, :] + rise.sum(dim=-2) + torch.tensor(surface.waves.offset)
        if self.on_device and volts.numel():
            outputs = self._measured(places.detach()) + (outputs - outputs.detach())
        return outputs.squeeze(-1).to(volts)

    def get_extra_state(self) -> dict[str, Any]:
        """The sample's model and whose it is, as ``torch.load`` takes it without pickles."""
        return self._state_with(self._model())

    def set_extra_state(self, state: Mapping[str, Any]) -> None:
        """Take a stored model, unless this layer is of other gates or of another sample."""
        for key, ours in self._names().items():
            theirs = state["names"][key]
            if ours != theirs and (ours or self._surface):
                raise InputError(f"the state is of the {key} {theirs}, and this layer of {ours}")
        surface = Surface.from_arrays({k: v.cpu().numpy() for k, v in state["surface"].items()})
        if self._surface and (apart := self._surface.distance(surface)) > FLUCTUATOR:
            raise InputError(
                f"the state is of another sample, or of this one before it changed: its model is "
                f"off by {apart:.0%} of the fluctuations; load it into a ConductorLayer() without "
                "a conductor, or leave this layer's entries out and pass strict=False"
            )
        if self._surface is None:  # or a recalibration would go past the amplitude of the first
            self._choice = replace(self._choice, **state.get("limits", {}))
        vars(self).update(state["names"])
        self._take(surface)

    def extra_repr(self) -> str:
        """The gates, and where the outputs come from."""
        return f"{self._names()}, on_device={self.on_device}"

    def __getstate__(self) -> dict[str, Any]:
        """A saved layer leaves its conductor behind."""
        return dict(super().__getstate__(), conductor=None)  # type: ignore[no-untyped-call]

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        copy = memo[id(self)] = type(self).__new__(type(self))
        vars(copy).update(deepcopy(vars(self), memo))
        return copy

    def _names(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("gates", "controls", "channels", "sample")}

    def _state_with(self, surface: Surface) -> dict[str, Any]:
        tensors = {name: torch.tensor(array) for name, array in surface.arrays().items()}
        choice = self._choice
        limits = {"amplitude": float(choice.amplitude), "max_patterns": int(choice.max_patterns)}
        return {"names": self._names(), "surface": tensors, "limits": limits}

    def _take(self, surface: Surface) -> None:
        self._surface = surface
        self.noise_e2_h = float(surface.noise[0])
        inputs = slice(len(self.gates))
        buffers = {
            "values": np.squeeze(surface.waves.at(surface.probes)),
            "low_V": surface.low_V[inputs],
            "high_V": surface.high_V[inputs],
            "correlation_V": surface.widths_V[inputs],
        }
        for name, array in buffers.items():
            old = getattr(self, name, torch.empty(0))
            self.register_buffer(name, torch.tensor(array).to(old), persistent=False)

    def _model(self) -> Surface:
        if self._surface is None:
            raise InputError("this layer is empty: give it a conductor, or load a state")
        return self._surface

    def _probe(self, gates: Sequence[str]) -> Probe:
        """These gates of the conductor, unless there is none or it holds another sample."""
        if self.conductor is None:
            raise InputError("this layer has no conductor to measure; set layer.conductor first")
        if self.sample not in ("", now := _name_of(self.conductor)):
            raise InputError(f"this layer is of the sample {self.sample}, and not of {now}")
        with self.conductor.as_tuned():
            return Probe.of(self.conductor, gates=gates)

    def _measured(self, places: Tensor) -> Tensor:
        volts = self._model().volts(places.reshape(-1, places.shape[-1]).numpy())
        if len(volts) > MAX_READINGS:
            raise InputError(f"{len(volts):,} readings are past the limit of {MAX_READINGS:,}")
        probe = self._probe(self.gates + self.controls)
        # The swing has the last word, since the station may have changed since the layer was made.
        volts = probe.volts(np.clip(volts - probe.operating_point, -probe.swing, probe.swing))
        order = probe.short_path(volts, self._rng)
        readings = probe.read("layer", volts[order], SCATTERED, self.channels)[np.argsort(order)]
        return torch.from_numpy(readings).reshape(*places.shape[:-1], -1)


def _name_of(conductor: Any) -> str:
    return f"{conductor.settings.sample!r} in the cooldown {conductor.settings.cooldown!r}"


def _complete_state(layer: ConductorLayer, state: dict[str, Any], prefix: str, *_: Any) -> None:
    """Released layers stored a grid of values and no names. An empty layer gets its controls."""
    if f"{prefix}values" in state:
        low, high, values = (state.pop(prefix + key).double().numpy() for key in _GRID_KEYS)
        del state[f"{prefix}correlation_V"]
        state[f"{prefix}_extra_state"] = layer._state_with(Surface.of_grid(low, high, values, 0.0))
    if layer._surface is None and f"{prefix}offsets" in state and layer.offsets is None:
        layer.offsets = torch.nn.Parameter(state[f"{prefix}offsets"].clone())
