"""Surfaces as differentiable functions in torch."""

import torch

from mesoq.reservoir.trained.waves import Waves


def look_up(waves: Waves, places: torch.Tensor) -> torch.Tensor:
    """The values (..., channels) less their offset, at places (..., axes) within the box."""
    near, found = waves.tangents(places.detach().cpu().numpy())
    tangents = torch.from_numpy(found).to(places)
    steps = places - torch.from_numpy(near).to(places)
    return tangents[..., 0, :] + (steps[..., None] * tangents[..., 1:, :]).sum(dim=-2)
