"""Devices with known faults, as the reservoir sees them."""

from functools import cache

import numpy as np

from mesoq.reservoir.device.probe import Probe
from mesoq.reservoir.recordings import DEMO, find_recordings
from mesoq.reservoir.speech.cochleagram import cochleagrams
from mesoq.simulators import Wire


def live(noise=0.002, seed=0, **wire):
    return Probe.simulated(Wire(**wire), 0.4, noise, seed)


def raster(volts, rng):
    """A short path, as on a rack: along it, a drift is a smooth function of the voltages."""
    return np.lexsort(
        (volts * rng.choice([-1, 1], volts.shape[1])).T[rng.permutation(volts.shape[1])]
    )


def dead(seed, drift=None, noise=0.002):
    rng = np.random.default_rng(seed)

    def measure(stage, volts, how=None):
        time = np.linspace(0, 1, len(volts))
        wander = {
            None: 0,
            "linear": 0.05 * time,
            "slow": 0.05 * np.sin(2 * np.pi * (rng.uniform(1, 4) * time + rng.random())),
            "hum": 0.05 * np.sin(np.arange(len(volts)) * 2 * np.pi / rng.uniform(5, 60)),
            "walk": np.cumsum(rng.normal(0, 0.05 / np.sqrt(len(volts)), len(volts))),
        }[drift]
        return 46 + wander + rng.normal(0, noise, len(volts))

    return Probe(measure, raster, np.zeros(4), np.full(4, 0.4))


@cache
def demo_set():
    """The first four voices' clips, their cochleagrams and their labels, sorted by class."""
    clips = [clip for clip in find_recordings(DEMO).clips if "-v" not in clip.speaker]
    return clips, cochleagrams([c.path for c in clips]), np.array([int(c.label) for c in clips])
