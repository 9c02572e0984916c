"""Sending items to the sample, and noticing when it no longer follows its table."""

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.special import chdtri

from mesoq.batches import InOrder
from mesoq.reservoir.device.probe import Probe
from mesoq.reservoir.trained.surface import Surface
from mesoq.typing import Floats

TOLERANCE = 0.15  # of a surface's height: what hysteresis and a table's own faults may add
_WINDOW = 128  # consecutive readings that are judged together
_FALSE_ALARMS = 1e-6  # for each window


def apply(
    probe: Probe, stage: str, surface: Surface, places: Floats, rng: np.random.Generator
) -> tuple[Floats, float]:
    """The readings (items, readings) at places (items, readings, 2), and their `departure`.

    All the items' patterns are visited along one short path, which knows no labels.
    """
    flat = places.reshape(-1, 2)
    volts = surface.volts(flat)
    order = probe.short_path(volts, rng)
    readings = np.empty(len(flat))
    readings[order] = probe.measure(stage, volts[order], InOrder())
    errors = readings[order] - surface.at(flat[order])
    return readings.reshape(places.shape[:2]), departure(errors, surface)


def departure(errors: Floats, surface: Surface) -> float:
    """The RMS error that noise cannot explain, in e^2/h, over the worst stretch of readings.

    ``errors`` are readings less the surface, in the order of time. A dead device has no departure.
    """
    window = min(_WINDOW, len(errors))
    worst = uniform_filter1d(errors**2, window, mode="wrap").max()
    explained = surface.noise**2 * chdtri(window, _FALSE_ALARMS) / window
    return float(np.sqrt(max(worst - explained, 0))) * surface.responds
