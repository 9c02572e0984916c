"""The programmer as a torch module."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from mesoq.errors import InputError
from mesoq.reservoir.qfwp.architecture import Architecture, head_lines
from mesoq.reservoir.qfwp.pytorch.autograd import on_engine, whole_model
from mesoq.reservoir.qfwp.pytorch.recurrence import cone_angles, cone_places
from mesoq.reservoir.qfwp.variants import VARIANTS
from mesoq.simulators.circuit import ExactEngine
from mesoq.simulators.engine import Engine

_SIZES = ("qubits", "layers", "readout", "features", "outputs")
_MOST_COMPILED_FEATURES = 8  # the kernels' work grows with their square, and torch's does not


class QFWP(torch.nn.Module):
    """A quantum fast-weight programmer: (batch, window[, features]) -> (batch[, outputs]).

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
        outputs: int = 1,
        readout: int = 4,
        cells: int | None = None,
        engine: Engine | None = None,
    ) -> None:
        super().__init__()
        self.architecture = Architecture(qubits, layers, variant, readout, features, outputs)
        self.engine = ExactEngine() if engine is None else engine
        self.engine.circuits(self.architecture.shape)  # refuses a shape past its limits
        self.leading = () if cells is None else (cells,)
        # One tensor, because an optimiser spends longer on each further one than the model does.
        self.weights = torch.nn.Parameter(torch.empty(*self.leading, self.architecture.size))
        # It travels in the state dict, since different models can have equally many weights.
        signature = [*self.architecture.rule, *(getattr(self.architecture, n) for n in _SIZES)]
        self.signature = torch.nn.Buffer(torch.tensor(signature).repeat(*self.leading, 1))
        self.register_load_state_dict_pre_hook(_check_signature)  # type: ignore[no-untyped-call]
        self.reset_parameters()

    def parts(self) -> dict[str, Tensor]:
        """Named views of ``weights``: those of the encoder, the heads and the output layer."""
        flat: Tensor = self.weights
        return self.architecture.split(flat)

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Draw each part as torch.nn.Linear does."""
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
        """The prediction from each window."""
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
        small = features <= _MOST_COMPILED_FEATURES and not axes
        if plain and small and type(self.engine) is ExactEngine:
            return whole_model(self.architecture, x, self.weights).squeeze(-1)
        return _predict(self.architecture, self.parts(), x, self.engine).squeeze(-1)

    def extra_repr(self) -> str:
        """The architecture, for printing."""
        return ", ".join(f"{name}={value!r}" for name, value in asdict(self.architecture).items())


def _check_signature(module: QFWP, state: dict[str, Any], prefix: str, *_: object) -> None:
    """Refuse another model's state. Bare weights, with no signature, are checked by their size."""
    own = module.signature
    given = torch.as_tensor(state.setdefault(f"{prefix}signature", own)).to(own)
    if not torch.equal(given, own):
        raise InputError(f"the state dict is of {_named(given)}, and this model is {_named(own)}")
    weights = state.get(f"{prefix}weights", module.weights)
    if weights.shape != module.weights.shape:
        wanted, found = tuple(module.weights.shape), tuple(weights.shape)
        raise InputError(f"the state dict has {found} weights, and {_named(own)} has {wanted}")


def _named(signature: Tensor) -> str:
    write, keep, *sizes = signature.flatten()[: 2 + len(_SIZES)].tolist()
    variant = next((name for name, rule in VARIANTS.items() if rule == (write, keep)), None)
    named = "".join(f", {name}={size}" for name, size in zip(_SIZES, sizes, strict=False))
    cells = f", cells={len(signature)}" * (signature.ndim > 1)
    return f"QFWP(variant={variant!r}{named}{cells})"


def _predict(
    architecture: Architecture, weights: Mapping[str, Tensor], x: Tensor, engine: Engine
) -> Tensor:
    """(..., batch, window, features) -> (..., batch, outputs). The weights share the ... axes."""
    shape, newest = architecture.shape, x[..., -1, :]
    past = x.flip(-2).transpose(-3, -2)
    angles = cone_angles(architecture.rule, shape, torch.cat(head_lines(weights), -1), past)
    if native := getattr(engine, "forward_torch", None):
        readings = native(newest, angles, shape)
    else:
        rows = angles.flatten(0, -2)
        theta = rows.new_zeros(len(rows), shape.layers * shape.qubits)
        theta = theta.index_copy(1, cone_places(shape, x.device), rows).unflatten(1, shape[:2])
        readings = on_engine(newest.flatten(0, -2), theta, shape.readout, engine)
        readings = readings.unflatten(0, angles.shape[:-1])
    prediction: Tensor = (
        readings @ weights["output_weight"].mT + weights["output_bias"][..., None, :]
    )
    return prediction
