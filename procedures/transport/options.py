"""The parameters that every task on the conductor shares."""

from contextlib import suppress

from pymeasure.experiment import IntegerParameter, ListParameter, Parameter

from mesoq.errors import InputError
from mesoq.procedures.base import Experiment
from mesoq.reservoir.device.patterns import (
    ENCODINGS,
    MAX_BITS,
    MAX_PATTERNS,
    SAMPLINGS,
    PatternChoice,
)

MAX_NODES = 10_000


class UsesConductor(Experiment):
    encoding = ListParameter(
        "Encoding",
        choices=ENCODINGS,
        default="masked",
        description="Random mixes of the input on two gates, or the paper's bits on four or five.",
    )
    sampling = ListParameter(
        "Sampling",
        choices=SAMPLINGS,
        default="table",
        description="Measure each distinct pattern in a few passes, or every use of one.",
    )
    max_patterns = IntegerParameter(
        "Most patterns",
        default=4096,
        minimum=4,
        maximum=MAX_PATTERNS,
        description="The most distinct gate patterns.",
    )
    passes = IntegerParameter(
        "Passes",
        default=0,
        minimum=0,
        maximum=1000,
        description="Passes over the table. 0: two, or up to 16 for a small table.",
    )
    nodes = IntegerParameter(
        "Nodes",
        default=0,
        minimum=0,
        maximum=MAX_NODES,
        description="Virtual nodes of the masked encoding. 0: to suit the task and the sampling.",
    )
    bits = IntegerParameter(
        "Bits",
        default=0,
        minimum=0,
        maximum=MAX_BITS,
        description="Gates that pixels switches. 0: five on a five-gate station, else four.",
    )
    amplitude = Parameter(
        "Amplitude",
        default="",
        description="The largest offset of a gate, in V. Without it: by the correlation voltage.",
    )

    def setup(self, voltages: int = 1) -> PatternChoice:
        return PatternChoice(
            encoding=self.encoding,
            sampling=self.sampling,
            max_patterns=self.max_patterns,
            passes=self.passes,
            bits=self.bits,
            voltages=voltages,
            amplitude=_amplitude_V(str(self.amplitude).strip()),
            seed=self.seed,
        )


class ReadsSeries(UsesConductor):
    voltages = IntegerParameter(
        "Voltages",
        default=40,
        minimum=1,
        maximum=1000,
        description="Amplitudes at which pixels applies each word, as far as the patterns allow.",
    )


def _amplitude_V(text: str) -> float:
    """Whoever types 0 expects no voltage, so only a blank leaves it to the calibration."""
    with suppress(ValueError):
        if not text or float(text) > 0:
            return float(text or 0)
    raise InputError(f"--amplitude must be a voltage above zero, such as 0.05, not {text!r}")
