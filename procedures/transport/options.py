"""The parameters that every task on the conductor shares."""

from pymeasure.experiment import FloatParameter, IntegerParameter, ListParameter

from mesoq.procedures.base import Experiment
from mesoq.reservoir.codebook import MAX_PATTERNS
from mesoq.reservoir.setup import ENCODINGS, MAX_BITS, SAMPLINGS, Setup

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
    amplitude = FloatParameter(
        "Amplitude",
        units="V",
        default=0.0,
        minimum=0.0,
        maximum=1000.0,
        description="The largest offset of a gate. 0: from the measured correlation voltage.",
    )

    def setup(self, voltages: int = 1) -> Setup:
        return Setup(
            encoding=self.encoding,
            sampling=self.sampling,
            max_patterns=self.max_patterns,
            passes=self.passes,
            bits=self.bits,
            voltages=voltages,
            amplitude=self.amplitude,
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
