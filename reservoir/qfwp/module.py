"""The programmer as a torch module."""

from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from mesoq.errors import InputError
from mesoq.reservoir.qfwp.architecture import Architecture
from mesoq.reservoir.qfwp.autograd import on_engine, whole_model
from mesoq.reservoir.qfwp.recurrence import cone_angles, cone_places, head_lines
from mesoq.simulators.circuit import ExactEngine
from mesoq.simulators.engine import Engine


class QFWP(torch.nn.Module):
    """A quantum fast-weight programmer: (batch, window[, features]) -> (batch,).

    Theta_t = D_t * write_t + Theta_(t-1) * keep_t from zero, with the variant's two factors. The
    last input and the last Theta run through the circuit, and a linear layer reads <Z> of the first
    ``readout`` qubits. With ``cells``, the weights, the input and the output all gain a leading
    axis of that many independent models.
    """

    def __init__(
        self,
        qubits: int = 8,
        layers: int = 5,
        variant: str = "bounded-old",
        *,
        features: int = 1,
        readout: int = 4,
        cells: int | None = None,
        engine: Engine | None = None,
    ) -> None:
        super().__init__()
        self.architecture = Architecture(qubits, layers, variant, readout, features)
        self.engine = ExactEngine() if engine is None else engine
        self.engine.circuits(self.architecture.shape)  # refuses a shape past its limits
        self.leading = () if cells is None else (cells,)
        # One tensor, because an optimiser spends longer on each further one than the model does.
        self.weights = torch.nn.Parameter(torch.empty(*self.leading, self.architecture.size))
        self.reset_parameters()

    def parts(self) -> dict[str, Tensor]:
        """Named views of ``weights``: those of the encoder, the heads and the output layer."""
        flat: Tensor = self.weights
        return self.architecture.split(flat)

    @torch.no_grad()
    def reset_parameters(self) -> None:
        for name, weight in self.parts().items():
            bound = self.architecture.initial_bound(name)
            torch.nn.init.uniform_(weight, -bound, bound)

    def load_flat(self, weights: ArrayLike) -> "QFWP":
        """Take the flat weights of the compiled trainer, or of a stored model."""
        flat, size = torch.tensor(np.asarray(weights)), self.architecture.size
        if flat.shape != (*self.leading, size):
            raise InputError(f"expected {size} weights for each model, not {tuple(flat.shape)}")
        self.load_state_dict({"weights": flat})
        return self

    def forward(self, windows: Tensor) -> Tensor:
        features, axes = self.architecture.features, len(self.leading)
        x = windows[..., None] if windows.ndim == axes + 2 and features == 1 else windows
        fits = x.ndim == axes + 3 and x.shape[:axes] == self.leading and x.shape[-1] == features
        if not fits or x.shape[-2] == 0:
            expected = [*self.leading, "batch", "window", *[features] * (features > 1)]
            raise InputError(
                f"expected windows as ({', '.join(map(str, expected))}), not {tuple(windows.shape)}"
            )
        x = x.to(self.weights.dtype)
        plain = x.is_cpu and x.dtype in (torch.float32, torch.float64) and not x.requires_grad
        if plain and features == 1 and not axes and type(self.engine) is ExactEngine:
            return whole_model(self.architecture, x, self.weights)
        return predict(self.architecture, self.parts(), x, self.engine)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in vars(self.architecture).items())


def predict(
    architecture: Architecture, weights: Mapping[str, Tensor], x: Tensor, engine: Engine
) -> Tensor:
    """(..., batch, window, features) -> (..., batch), where the weights share the leading axes."""
    shape, newest = architecture.shape, x[..., -1, :]
    past = x.flip(-2).transpose(-3, -2)
    angles = cone_angles(architecture.rule, shape, head_lines(weights), past)
    if native := getattr(engine, "forward_torch", None):
        readings = native(newest, angles, shape)
    else:
        rows = angles.flatten(0, -2)
        theta = rows.new_zeros(len(rows), shape.layers * shape.qubits)
        theta = theta.index_copy(1, cone_places(shape, x.device), rows).unflatten(1, shape[:2])
        readings = on_engine(newest.flatten(0, -2), theta, shape.readout, engine)
        readings = readings.unflatten(0, angles.shape[:-1])
    prediction: Tensor = (readings * weights["output_weight"]).sum(-1) + weights["output_bias"]
    return prediction
