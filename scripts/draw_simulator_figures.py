"""Draw the pictures of the pages on the wire and the virtual cryostat, from real runs.

python scripts/draw_simulator_figures.py
"""

import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from mesoq.batches import InOrder
from mesoq.errors import FaultError
from mesoq.instruments import open_conductor
from mesoq.instruments.cryostat import VirtualCryostat
from mesoq.instruments.cryostat.log import read_log
from mesoq.simulators import Wire

FIGURES = Path(__file__).parents[1] / "docs" / "figures"


def draw_wire():
    figure = Figure((8, 2.4), layout="constrained")
    gate, field, pinch = figure.subplots(1, 3)
    volts = np.zeros((500, 4))
    volts[:, 0], tesla = np.linspace(-0.3, 0.3, 500), np.linspace(-0.1, 0.1, 500)
    for kelvin in (0.0, 1.0, 4.0):
        gate.plot(volts[:, 0], Wire().conductance(volts, temperature_K=kelvin), lw=1)
        along = Wire().conductance(0 * volts, field_T=tesla, temperature_K=kelvin)
        field.plot(1000 * tesla, along, lw=1, label=f"{kelvin:g} K")
    volts[:, 0] = np.linspace(-1, 0, 500)
    pinch.plot(volts[:, 0], Wire(pinch_off=-0.7).conductance(volts), lw=1)
    gate.set(xlabel="first gate (V)", ylabel="G (e²/h)")
    field.set(xlabel="field (mT)")
    pinch.set(xlabel="first gate (V), pinch_off=-0.7")
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(FIGURES / "wire.png", dpi=95)


def draw_leak(folder):
    volts = np.array([[0.05 + 0.01 * n, -0.06 - 0.02 * (n % 2)] for n in range(20)])
    pace = {"time_constant": 0.03, "slew": 0.1, "max_step": 0.002}
    with (
        VirtualCryostat(folder / "sample.log", gates=2, **pace) as cryostat,
        open_conductor(cryostat.write_station(folder / "virtual.yaml")) as conductor,
    ):
        conductor.measure(volts[:7], how=InOrder())
        cryostat.inject("leak")
        leaked = time.time()
        with suppress(FaultError):
            conductor.measure(volts[7:], how=InOrder())
    changes = read_log(folder / "sample.log")
    figure = Figure((6, 2.4), layout="constrained")
    axes, start = figure.subplots(), changes[0].time
    for gate in ("g1", "g2"):
        points = [(change.time - start, change.volts) for change in changes if change.gate == gate]
        axes.step(*zip(*points, strict=True), where="post", lw=1, label=gate)
    axes.axvline(leaked - start, color="black", ls=":", lw=1, label="the leak begins")
    axes.set(xlabel="time (s)", ylabel="at the sample (V)")
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(FIGURES / "cryostat-leak.png", dpi=95)


if __name__ == "__main__":
    draw_wire()
    with tempfile.TemporaryDirectory() as name:
        draw_leak(Path(name))
