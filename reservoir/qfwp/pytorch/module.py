"""The programmer as torch modules: one that reads windows, and one that reads a stream."""

from dataclasses import asdict
from typing import Any, Literal, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from mesoq.errors import InputError
from mesoq.reservoir.qfwp.architecture import Architecture, head_lines
from mesoq.reservoir.qfwp.compiled.digital import reaching
from mesoq.reservoir.qfwp.pytorch.autograd import on_engine, whole_model
from mesoq.reservoir.qfwp.pytorch.recurrence import cone_angles, cone_places
from mesoq.reservoir.qfwp.trace import Trace, trace
from mesoq.reservoir.qfwp.variants import VARIANTS
from mesoq.simulators.circuit import ExactEngine
from mesoq.simulators.engine import Engine, Shape
from mesoq.simulators.engines.torch_engine import TorchEngine

_SIZES = ("qubits", "layers", "readout", "features", "outputs")
_MOST_COMPILED_FEATURES = 8  # the kernels' work grows with their square, and torch's does not


class _Programmer(torch.nn.Module):
    """The slow weights, and what both modules do with them. Their state dicts are alike."""

    def __init__(
        self,
        qubits: int = 8,
        layers: int = 5,
        variant: str = "bounded-old",
        *,
        features: int = 1,
        outputs: int = 1,
        readout: int = 0,
        cells: int | None = None,
        engine: Engine | Literal["digital"] | None = None,
    ) -> None:
        super().__init__()
        self.architecture = Architecture(qubits, layers, variant, readout, features, outputs)
        self.engine = engine or ExactEngine()
        if not isinstance(self.engine, str):
            self.engine.circuits(self.architecture.shape)  # refuses a shape past its limits
        elif engine != "digital":
            raise InputError(f"engine is an engine, 'digital' or None, not {engine!r}")
        self.leading = () if cells is None else (cells,)
        # One tensor, because an optimiser spends longer on each further one than the model does.
        self.weights = torch.nn.Parameter(torch.empty(*self.leading, self.architecture.size))
        # It travels in the state dict, since different models can have equally many weights.
        # An average of integer buffers is rounded down, so it is in floating point.
        self.signature = torch.nn.Buffer(_signature(self.architecture).repeat(*self.leading, 1))
        self.register_load_state_dict_pre_hook(_check_state)  # type: ignore[no-untyped-call]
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

    def load_flat(self, weights: ArrayLike) -> Self:
        """Take the flat weights of the compiled trainer, or of a stored model."""
        self.load_state_dict({"weights": torch.tensor(np.asarray(weights))})
        return self

    def trace(self, inputs: Tensor, state: Tensor | None = None) -> Trace:
        """The fast weights, the update and both gates at every step, from zero or a ``state``."""
        model = self.architecture
        x = self._checked(inputs)
        expected = (*x.shape[:-2], model.layers, model.qubits)
        given = tuple(state.shape) if isinstance(state, Tensor) else f"a {type(state).__name__}"
        if state is not None and given != expected:
            raise InputError(
                f"expected a state of {expected} for this batch, layers and qubits, not {given}"
            )
        return trace(model, self.parts(), x, 0.0 if state is None else state.to(x), torch)

    def extra_repr(self) -> str:
        """The architecture, for printing."""
        return ", ".join(f"{name}={value!r}" for name, value in asdict(self.architecture).items())

    def _checked(self, inputs: Tensor) -> Tensor:
        """As (..., batch, steps, features), in the weights' type."""
        if torch.jit.is_tracing():  # type: ignore[attr-defined,no-untyped-call]
            raise InputError("torch.jit.trace cannot record a QFWP; use torch.export")
        features = self.architecture.features
        axes = len(self.leading)
        x = inputs[..., None] if inputs.ndim == axes + 2 and features == 1 else inputs
        fits = x.ndim == axes + 3 and x.shape[:axes] == self.leading and x.shape[-1] == features
        if not fits or x.shape[-2] == 0:
            expected = [*self.leading, "batch", "steps", *([features] if features > 1 else [])]
            raise InputError(
                f"expected inputs as ({', '.join(map(str, expected))}), not {tuple(inputs.shape)}"
            )
        return x.to(self.weights.dtype)

    def _cone(self, theta: Tensor) -> Tensor:
        """(..., layers, qubits) -> (..., the light cone's angles)."""
        return theta.flatten(-2)[..., np.flatnonzero(self.architecture.shape.cone())]

    def _read(self, x: Tensor, angles: Tensor) -> Tensor:
        """(..., rows, features), (..., rows, the light cone's angles) -> (..., rows, outputs)."""
        shape = self.architecture.shape
        engine = self.engine
        parts = self.parts()
        if type(engine) is ExactEngine and _is_transformed():
            engine = TorchEngine(str(x.device))
            engine.circuits(shape)
        if isinstance(engine, str):
            readings = _digital_network(x, angles, shape)
        elif native := getattr(engine, "forward_torch", None):
            readings = native(x, angles, shape)
        elif _is_transformed():
            raise InputError("torch.func and torch.export need the built-in or the torch engine")
        else:
            rows = angles.flatten(0, -2)
            theta = rows.new_zeros(len(rows), shape.layers * shape.qubits)
            theta = theta.index_copy(1, cone_places(shape, x.device), rows).unflatten(1, shape[:2])
            readings = on_engine(x.flatten(0, -2), theta, shape.readout, engine)
            readings = readings.unflatten(0, angles.shape[:-1])
        outputs: Tensor = readings @ parts["output_weight"].mT + parts["output_bias"][..., None, :]
        return outputs


class QFWP(_Programmer):
    """A quantum fast-weight programmer: (batch, window[, features]) -> (batch[, outputs]).

    Theta_t = D_t * write_t + Theta_(t-1) * keep_t from zero, with the variant's two gates. The
    last input and the last Theta run through the circuit, and a linear layer reads <Z> of the first
    ``readout`` qubits: by default four, or one for each output. With ``cells``, the weights, the
    input and the output all gain a leading axis of that many independent models.
    ``engine="digital"`` gives the classical twin, which has a network of sines for a circuit.
    """

    def forward(self, windows: Tensor) -> Tensor:
        """The prediction from each window."""
        model = self.architecture
        x = self._checked(windows)
        plain = x.is_cpu and x.dtype in (torch.float32, torch.float64) and not x.requires_grad
        small = model.features <= _MOST_COMPILED_FEATURES and not self.leading
        if _is_transformed():
            angles = self._cone(self.trace(x).weights[..., -1, :, :])
        elif plain and small and type(self.engine) is ExactEngine:
            return whole_model(model, x, self.weights).squeeze(-1)
        else:
            lines = torch.cat(head_lines(self.parts()), -1)
            angles = cone_angles(model.rule, model.shape, lines, x.flip(-2).transpose(-3, -2))
        return self._read(x[..., -1, :], angles).squeeze(-1)


class RecurrentQFWP(_Programmer):
    """A `QFWP` that answers at every step and carries its state, as torch.nn.GRU does.

    (batch, steps[, features]), state -> (batch, steps[, outputs]), state. The state is Theta, as
    (batch, layers, qubits), and zero if left out. So a stream costs the same for each new value.
    """

    def forward(self, inputs: Tensor, state: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The prediction after each step, and the state after the last."""
        x = self._checked(inputs)
        theta = self.trace(x, state).weights
        outputs = self._read(x.flatten(-3, -2), self._cone(theta).flatten(-3, -2))
        return outputs.unflatten(-2, x.shape[-3:-1]).squeeze(-1), theta[..., -1, :, :].clone()


def _is_transformed() -> bool:
    """Whether torch.func or torch.export is at work, which take nothing but torch's operations."""
    return torch._C._are_functorch_transforms_active() or torch.compiler.is_exporting()


def _digital_network(x: Tensor, angles: Tensor, shape: Shape) -> Tensor:
    """That of `compiled.digital`."""
    for biases in angles.split(shape.cone_widths(), -1):
        below = x.shape[-1]
        units = range(biases.shape[-1])
        links = [[0.5 if p in reaching(q, below) else 0.0 for q in units] for p in range(below)]
        x = torch.sin(biases + x @ torch.tensor(links, dtype=x.dtype, device=x.device))
    return x


def _signature(model: Architecture) -> Tensor:
    return torch.tensor([*model.rule, *(getattr(model, name) for name in _SIZES)]).float()


def _check_state(module: _Programmer, state: dict[str, Any], prefix: str, *_: object) -> None:
    """Refuse another model's state. Bare weights, with no signature, are checked by their size."""
    model = module.architecture
    ours = _named(module.signature)
    given = _named(torch.as_tensor(state.get(f"{prefix}signature", module.signature)))
    weights = state.get(f"{prefix}weights", module.weights)
    if model.outputs > 4 and given == ours.replace(f"readout={model.outputs},", "readout=4,"):
        # Version 0.2 read four qubits for any number of outputs. The others get no weight.
        slow, gains, biases = weights.tensor_split([-5 * model.outputs, -model.outputs], -1)
        gains = torch.nn.functional.pad(gains.unflatten(-1, (-1, 4)), (0, model.outputs - 4))
        weights = state[f"{prefix}weights"] = torch.cat([slow, gains.flatten(-2), biases], -1)
    elif given != ours:
        raise InputError(f"the state dict is of {given}, and this model is {ours}")
    if weights.shape != module.weights.shape:
        wanted, found = tuple(module.weights.shape), tuple(weights.shape)
        raise InputError(f"the state dict has {found} weights, and {ours} has {wanted}")
    state[f"{prefix}signature"] = module.signature


def _named(signature: Tensor) -> str:
    write, keep, *sizes = map(round, signature.flatten().tolist())
    variant = next((name for name, rule in VARIANTS.items() if rule == (write, keep)), None)
    named = "".join(f", {name}={size}" for name, size in zip(_SIZES, sizes, strict=False))
    cells = f", cells={len(signature)}" if signature.ndim > 1 else ""
    return f"QFWP(variant={variant!r}{named}{cells})"
