"""A task on simulated samples, beside its controls, without a run folder or a report."""

import numpy as np

from mesoq.reservoir.device.calibrated import CalibratedDevice
from mesoq.reservoir.device.patterns import PatternChoice
from mesoq.reservoir.device.probe import Probe
from mesoq.reservoir.study import Study
from mesoq.reservoir.task import Settings
from mesoq.simulators import Wire

SEEDS = range(10)


def study(task, seed, noise=0.002, encoding="masked"):
    """The command's defaults. Each seed is another wire, with other masks and other noise."""
    choice = PatternChoice(encoding, seed=seed)
    device = CalibratedDevice.prepare(Probe.simulated(Wire(seed=seed), 0.4, noise, seed), choice)
    return Study.of(task, Settings(choice, device.probe.gates), device)


def show(title, scores, form):
    """``scores`` holds a dictionary for each seed, with a number for each model."""
    print(f"{title}; mean (lowest to highest) of {len(scores)} seeds:")
    for name in scores[0]:
        own = [one[name] for one in scores]
        print(
            f"  {name:12} {np.mean(own):{form}} ({min(own):{form}} to {max(own):{form}})",
            flush=True,
        )
