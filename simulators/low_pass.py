"""RC filters under inputs that are constant for a while, integrated exactly."""

import math

import numpy as np

from mesoq.simulators.compiled import kernel
from mesoq.typing import Floats


@kernel
def through_poles(stages: Floats, inputs: Floats, spans: Floats) -> Floats:
    """Pass ``inputs`` (n, channels) through equal RC poles, and return each pole's output.

    ``stages`` (channels, poles) is the state, and is updated. Input i lasts ``spans[i]`` time
    constants s, after which pole k is off by exp(-s) sum_j e_j s^(k-j) / (k-j)!, where e_j is by
    how much pole j was off before. The result is (n, channels, poles), at the end of each span.
    """
    channels, poles = stages.shape
    outputs = np.empty((len(spans), channels, poles))
    weights = np.empty(poles)
    for i in range(len(spans)):
        weights[0] = math.exp(-spans[i])
        for k in range(1, poles):
            weights[k] = weights[k - 1] * spans[i] / k
        for channel in range(channels):
            target = inputs[i, channel]
            for k in range(poles - 1, -1, -1):
                error = 0.0
                for j in range(k + 1):
                    error += (stages[channel, j] - target) * weights[k - j]
                stages[channel, k] = outputs[i, channel, k] = target + error
    return outputs


@kernel
def through_lines(
    state: Floats, volts: Floats, seconds: Floats, time_constants: Floats, backlash: float
) -> Floats:
    """The mean voltages (n, gates) that a sample feels behind one RC pole and a backlash.

    Row i of ``volts`` lasts ``seconds[i]``, which must be above zero. ``state`` (2, gates) holds
    the voltages behind the pole and behind the backlash, and is updated.
    """
    felt = np.empty_like(volts)
    play = backlash / 2
    for gate in range(volts.shape[1]):
        lagged, held = state[0, gate], state[1, gate]
        for i in range(len(seconds)):
            target = mean = volts[i, gate]
            if time_constants[gate] > 0:
                span = seconds[i] / time_constants[gate]
                closed = (lagged - target) * math.expm1(-span)
                mean = target - closed / span
                lagged = lagged + closed
            else:
                lagged = target
            felt[i, gate] = min(max(held, mean - play), mean + play)
            held = min(max(held, lagged - play), lagged + play)
        state[0, gate], state[1, gate] = lagged, held
    return felt
