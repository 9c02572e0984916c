"""How well `characterize` knows the simulated dot: python -m benchmarks.characterize [SEEDS]"""

import sys
from importlib.resources import files

import numpy as np
from ruamel.yaml import YAML

from mesoq.instruments import DotConductor
from mesoq.procedures.transport import character_verdict as judge
from mesoq.reservoir.device.characterize import REST_STAGE, diagnose
from mesoq.reservoir.device.probe import Probe

STATION = YAML(typ="safe").load(files("mesoq.stations").joinpath("dot.yaml").read_text())
FLICKER_V_PER_RMS = 1 / np.sqrt(7 * np.log(10))  # seven processes, a decade apart


def examine(seed, rest_readings=3600, **dot):
    """One dot's diagnosis, verdict and kinds of problems, and the true switches in the watch."""
    init = STATION["instruments"]["conductor"]["init"] | {"dot": dot | {"seed": seed}}
    switches = {}
    with DotConductor("examined", **init) as conductor:

        def measure(stage, volts, how):
            before = conductor.slow_noise.switches
            conductance = conductor.measure(volts, how)
            switches[stage] = conductor.slow_noise.switches - before
            return conductance

        probe = Probe.of(conductor, measure)
        found = diagnose(probe, 128, np.random.default_rng(seed), rest_readings)
    problems = list(judge.findings(found, probe.names, 1.0, 1.0))
    kinds = [problem.kind for problem in problems]
    return found, judge.verdict(found, problems), kinds, switches[REST_STAGE]


def span(values):
    return "{:.2f} to {:.2f}, median {:.2f}".format(*np.percentile(values or [0], [0, 100, 50]))


def campaign(seeds, fluctuator_V):
    runs = [examine(s, fluctuator_V=fluctuator_V, fluctuator_gate=1 + s % 8) for s in seeds]
    found = [diagnosis for diagnosis, *_ in runs]
    seen = [(s, d.unrest) for s, d in zip(seeds, found, strict=True) if d.unrest.hopping]
    hops = [unrest.noise.fluctuators[0] for _, unrest in seen]
    placed = sum(unrest.hopping.gate == s % 8 for s, unrest in seen)
    flickers = [d.unrest.noise.flicker_V / (2e-4 * FLICKER_V_PER_RMS) for d in found]
    print(f"A fluctuator of {1e3 * fluctuator_V:g} mV, on {len(runs)} dots; measured over true:")
    print(f"  found on {len(seen)}, on its own gate on {placed}")
    print("  size", span([hop.size_V / (fluctuator_V or 1e-3) for hop in hops]))
    counted = [d.unrest.hopping.switches / true for d, *_, true in runs if d.unrest.hopping]
    print("  switches", span(counted))
    print("  1/f", span(flickers))
    print("  fluctuations", span([diagnosis.fluctuation / 0.1 for diagnosis in found]))
    print("  not ready:", [(verdict, kinds) for _, verdict, kinds, _ in runs if verdict != "ready"])


if __name__ == "__main__":
    for size_V in (0, 5e-4, 1e-3, 2e-3):
        campaign(range(100, 100 + int(sys.argv[1]) if sys.argv[1:] else 140), size_V)
