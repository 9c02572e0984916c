"""All that `characterize` measures, in order. Each experiment is sized by those before it."""

from dataclasses import dataclass

import numpy as np

from mesoq.reservoir import diagnostics
from mesoq.reservoir.calibration import GateResponse, calibrate, correlation_volts
from mesoq.reservoir.codebook import SPAN
from mesoq.reservoir.diagnostics import Estimate, Loop
from mesoq.reservoir.probe import Probe
from mesoq.reservoir.sampling import Table, measure_table
from mesoq.simulators.compiled import Floats

DRIFT_STAGES = ("drift, before", "drift, after")
_DRIFT_PATTERNS = 12


@dataclass(frozen=True)
class Diagnosis:
    responses: list[GateResponse]
    at_rest: Floats
    noise: float
    memory: list[Estimate]
    loops: list[Loop | None]  # None for a gate that does not respond
    table: Table
    drifted: Floats  # the change of each reference pattern over the whole run

    @property
    def repeatability(self) -> float:
        """The spread of one pattern's readings, reached by different paths at different times."""
        return self.table.noise

    @property
    def fluctuation(self) -> float:
        """The RMS difference between patterns, less what their repeats explain."""
        means = self.table.passes.mean(axis=0)
        excess = means.var(ddof=1) - self.repeatability**2 / len(self.table.passes)
        return float(np.sqrt(max(excess, 0))) if self.table.responds else 0.0

    @property
    def distinguishable(self) -> int:
        means = self.table.passes.mean(axis=0)
        count = diagnostics.count_distinguishable(means, self.repeatability)
        return count if self.table.responds else 1

    @property
    def drift(self) -> float:
        """The RMS change of the reference patterns, or zero if noise explains it."""
        square = float(np.mean(self.drifted**2))
        # Two readings differ by 2 noise^2; twelve such squares exceed 4 times that once in 1e4.
        explained = 2 * max(self.noise, 1e-9) ** 2
        return float(np.sqrt(square - explained)) if square > 4 * explained else 0.0


def diagnose(probe: Probe, patterns: int, rng: np.random.Generator) -> Diagnosis:
    responses = calibrate(probe)
    correlation_V = correlation_volts(responses, probe.swing)
    at_rest, noise = diagnostics.measure_noise(probe)
    memory = diagnostics.measure_memory(probe, correlation_V, rng)
    repeats = (diagnostics.readings_to_settle(memory) or 2 * len(memory)) + 1

    reach = np.minimum(SPAN * correlation_V, probe.swing)
    references = rng.uniform(-0.4, 0.4, (_DRIFT_PATTERNS, probe.gates)) * reach
    # Both rounds begin at the last reference, so that each is approached as it was before.
    circuit = np.vstack([references[-1], references])
    before = diagnostics.dwell_on(probe, DRIFT_STAGES[0], circuit, repeats)[1:, -1]
    loops = [
        diagnostics.measure_loop(probe, gate, response.correlation_V, repeats)
        if response.correlation_V
        else None
        for gate, response in enumerate(responses)
    ]
    volts = probe.volts(rng.uniform(-1, 1, (patterns, probe.gates)) * reach)
    table = measure_table(probe, volts, 2, rng)
    after = diagnostics.dwell_on(probe, DRIFT_STAGES[1], circuit, repeats)[1:, -1]
    return Diagnosis(responses, at_rest, noise, memory, loops, table, after - before)
