"""Surfaces as differentiable functions in torch."""

import torch
from torch.nn.functional import grid_sample


def look_up(values: torch.Tensor, places: torch.Tensor) -> torch.Tensor:
    """Surfaces (surfaces, points, points) at places (surfaces, a, b, 2) -> (surfaces, a, b).

    It interpolates as `Surface.at` does, and a place outside the box reads the nearest edge.
    """
    images = values.mT[:, None]  # grid_sample counts along the last axis first
    return grid_sample(images, places, padding_mode="border", align_corners=True)[:, 0]
