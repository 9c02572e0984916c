"""The programmer as a torch module."""

from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from mesoq.errors import InputError
from mesoq.reservoir.qfwp.architecture import Architecture
from mesoq.reservoir.qfwp.autograd import on_engine, whole_model
from mesoq.reservoir.qfwp.variants import Factor
from mesoq.simulators.circuit import ExactEngine
from mesoq.simulators.engine import Engine

_KEEP = {
    Factor.OLD: lambda old: old,
    Factor.TANH_OLD: torch.tanh,
    Factor.SIGMOID_OLD: torch.sigmoid,
}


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
    theta = fast_weights(architecture, weights, x)
    circuit = (x[..., -1, :].flatten(0, -2), theta.flatten(0, -3), architecture.readout)
    native = getattr(engine, "forward_torch", None)
    readings = native(*circuit) if native else on_engine(*circuit, engine)
    readings = readings.to(theta.dtype).view(*theta.shape[:-2], architecture.readout)
    prediction: Tensor = (readings * weights["output_weight"]).sum(-1) + weights["output_bias"]
    return prediction


def fast_weights(architecture: Architecture, weights: Mapping[str, Tensor], x: Tensor) -> Tensor:
    """The last Theta, as (..., batch, layers, qubits): sum_t D_t write_t prod_(s > t) keep_s."""
    rule, sizes = architecture.rule, [architecture.layers, architecture.qubits]
    newest_first = x.flip(-2).flatten(-3, -2).mT
    hidden = weights["encoder_weight"] @ newest_first + weights["encoder_bias"][..., None]
    lines = weights["heads_weight"] @ hidden + weights["heads_bias"][..., None]
    # Time runs along the last axis, where torch's scans and broadcasts are quickest.
    parts = lines.unflatten(-1, x.shape[-3:-1]).split(sizes * len(rule.heads), dim=-3)
    heads = {
        name: parts[2 * n].unsqueeze(-3) * parts[2 * n + 1].unsqueeze(-4)
        for n, name in enumerate(rule.heads)
    }
    written = heads["update"] * heads["new"] if rule.write == Factor.NEW else heads["update"]
    if rule.keep != Factor.ONE:
        keep = _KEEP[rule.keep](heads["old"])
        if rule.write == Factor.ONE_MINUS_KEEP:
            written = written * (1 - keep)
        written = written * torch.nn.functional.pad(keep, (1, -1), value=1.0).cumprod(-1)
    return torch.sum(written, -1).movedim(-1, -3)
