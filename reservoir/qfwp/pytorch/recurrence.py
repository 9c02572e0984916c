"""The programmer in torch: from weights and windows to the angles inside the light cone.

Leading axes are independent models. Time runs from the newest value back, on an axis that is not
the last: there a GPU's scans are forty times slower.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from mesoq.reservoir.qfwp.variants import Factor, Rule
from mesoq.simulators.engine import Shape
from mesoq.simulators.engines.torch_support import constant, first_order


@constant
def cone_places(shape: Shape, device: torch.device) -> Tensor:
    """Where the light cone's angles lie in a flat Theta."""
    return torch.tensor(np.flatnonzero(shape.cone()), device=device)


def cone_angles(rule: Rule, shape: Shape, lines: Tensor, past: Tensor) -> Tensor:
    """The last Theta inside the light cone: (..., window, batch, features) -> (..., batch, angles).

    ``lines`` is (..., head rows, 1 + features), the offsets first.
    """
    heads = dict(zip(rule.heads, _heads(shape, lines, past), strict=True))
    write, keep = rule.gates(heads, torch.tanh)
    written = heads["update"] if rule.write == Factor.ONE else heads["update"] * write
    return written.sum(-3) if rule.keep == Factor.ONE else _last_angles(written, keep)


def _heads(shape: Shape, lines: Tensor, past: Tensor) -> list[Tensor]:
    """Each head's outer product, as (..., window, batch, angles)."""
    affine = pad(past.flatten(-3, -2), (1, 0), value=1.0)
    width = shape.width()
    cone = cone_places(shape._replace(qubits=width), past.device)
    sizes = [shape.layers, width, shape.qubits - width]
    each = lines.mT.unflatten(-1, (-1, sum(sizes)))
    by_layer, by_qubit, _ = each.split(sizes, -1)
    if shape.features == 1:  # multiplying the lines out first saves several passes over the windows
        terms = by_layer[..., :, None, :, :, None] * by_qubit[..., None, :, :, None, :]
        powers = (affine[..., :, None] * affine[..., None, :]).flatten(-2)
        inside = terms.flatten(-2).index_select(-1, cone).flatten(-4, -3)
        heads = [powers @ head for head in inside.unbind(-2)]
    else:
        spread = torch.broadcast_tensors(by_layer[..., None], by_qubit[..., None, :])
        left, right = (part.flatten(-2).index_select(-1, cone).unbind(-2) for part in spread)
        heads = [(affine @ a) * (affine @ b) for a, b in zip(left, right, strict=True)]
    return [head.unflatten(-2, past.shape[-3:-1]) for head in heads]


class _LastAngles(torch.autograd.Function):
    """Theta_t = written_t + keep_t Theta_(t-1). The gradient of torch's cumprod waits for a GPU."""

    @staticmethod
    def forward(context: Any, written: Tensor, keep: Tensor) -> Tensor:
        theta = pad(written, (0, 0, 0, 0, 0, 1))
        _accumulate(theta.movedim(-3, 0)[:-1], keep.movedim(-3, 0)[:-1])
        context.save_for_backward(theta, keep)
        return theta[..., 0, :, :].clone()

    @staticmethod
    @first_order
    def backward(context: Any, pull: Tensor) -> tuple[Tensor, Tensor]:
        theta, keep = context.saved_tensors
        by_written = torch.cat([pull.unsqueeze(-3), keep[..., :-1, :, :]], -3).cumprod(-3)
        return by_written, by_written * theta[..., 1:, :, :]


_last_angles: Callable[[Tensor, Tensor], Tensor] = _LastAngles.apply


def _accumulate(theta: Tensor, keep: Tensor) -> None:
    """theta[t] += keep[t] theta[t + 1], from the end, by joining the steps in pairs."""
    if len(keep):
        theta[:-1:2].addcmul_(keep[::2], theta[1::2])
        _accumulate(theta[::2], keep[:-1:2] * keep[1::2])
        theta[1:-1:2].addcmul_(keep[1::2], theta[2::2])
