"""Adam with a clipped gradient, in plain arithmetic for the kernels of both CPU and GPU."""

import math
from typing import NamedTuple

import numpy as np

# Past this squared norm a gradient overflows single precision, and its angles have no digits left.
DIVERGED = float(np.finfo(np.float32).max)


class Adam(NamedTuple):
    """The settings of torch.optim.Adam, and the norm for torch.nn.utils.clip_grad_norm_."""

    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8
    clip: float = 1.0


def step_factors(
    adam: Adam, step: int, rate: float, squared_norm: float
) -> tuple[float, float, float]:
    """What all weights share in a step, counted from one: the clipping and two bias corrections."""
    beta1, beta2, _, clip = adam
    shrink = min(1.0, clip / (math.sqrt(squared_norm) + 1e-6))
    return shrink, rate / (1 - beta1 ** float(step)), 1 / math.sqrt(1 - beta2 ** float(step))


def stepped(
    adam: Adam,
    factors: tuple[float, float, float],
    slope: float,
    weight: float,
    first: float,
    second: float,
) -> tuple[float, float, float]:
    """One weight and its two moments, after a step down the loss's ``slope``."""
    beta1, beta2, epsilon, _ = adam
    shrink, stride, unbias = factors
    slope = shrink * slope
    first = first + (1 - beta1) * (slope - first)
    second = beta2 * second + (1 - beta2) * slope * slope
    return weight - stride * first / (math.sqrt(second) * unbias + epsilon), first, second
