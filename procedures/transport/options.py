"""The parameters that every task on the conductor shares."""

from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from pymeasure.experiment import IntegerParameter, ListParameter, Parameter

from mesoq.errors import InputError
from mesoq.procedures.base import Experiment, RepeatsSeeds
from mesoq.reservoir.device.patterns import (
    MAX_ACTIVE_GATES,
    MAX_BITS,
    MAX_PATTERNS,
    SAMPLINGS,
    PatternChoice,
)
from mesoq.reservoir.device.probe import Probe, listed_gates
from mesoq.reservoir.methods import METHODS
from mesoq.reservoir.task import Settings
from mesoq.reservoir.trained import MAX_READINGS_PER_ITEM

if TYPE_CHECKING:
    from mesoq.instruments import ConductorBackend

MAX_NODES = 10_000


class DrivesGates(Experiment):
    """A procedure that drives some of the station's gates, and never a fixed one."""

    gates = Parameter(
        "Gates",
        default="",
        description="The gates that may be driven, such as g1,g3. Without it: all but fixed ones.",
    )


class UsesConductor(DrivesGates, RepeatsSeeds):
    """A procedure that learns through the conductor."""

    encoding = ListParameter(
        "Encoding",
        choices=list(METHODS),
        default="masked",
        description="Random masks on two gates, the paper's bits on four or five, or masks that "
        "are trained through a model of the sample, after which each test item is really applied.",
    )
    readings = IntegerParameter(
        "Readings",
        default=64,
        minimum=1,
        maximum=MAX_READINGS_PER_ITEM,
        description="For each item, with trained masks.",
    )
    active_gates = IntegerParameter(
        "Active gates",
        default=2,
        minimum=1,
        maximum=MAX_ACTIVE_GATES,
        description="How many gates trained masks compute with: those that respond most strongly.",
    )
    channels = Parameter(
        "Channels",
        default="",
        description="What trained masks read beside the conductance, such as hall.",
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
        description="Gates that pixels switches. 0: five where five may be driven, else four.",
    )
    amplitude = Parameter(
        "Amplitude",
        default="",
        description="The largest offset of a gate, in V. Without it: by the correlation voltage.",
    )

    def idle_options(self) -> Mapping[str, str]:
        """These encodings have options of their own, and a further one may heed any of them."""
        owners = {"nodes": "masked", "bits": "pixels", "voltages": "pixels"}
        owners |= dict.fromkeys(("readings", "active_gates", "channels"), "trained")
        idle = {
            name: f"with --encoding {self.encoding}"
            for name, encoding in owners.items()
            if self.encoding in {*owners.values()} - {encoding} and name in self.declared()
        }
        if self.sampling == "every":
            idle["passes"] = "with --sampling every"
        return {**super().idle_options(), **idle}

    def checked_probe(self, conductor: "ConductorBackend") -> Probe:
        """The gates to drive, unless the options contradict them or each other."""
        probe = Probe.of(conductor, gates=self.gates)
        self.pattern_choice().check(probe)
        return probe

    def method_settings(self, conductor: "ConductorBackend") -> Settings:
        """What the method is built from."""
        gates = self.checked_probe(conductor).gates
        return Settings(self.pattern_choice(), gates, self.nodes, self.readings)

    def pattern_choice(self) -> PatternChoice:
        """The settings that decide which patterns are measured."""
        return PatternChoice(
            encoding=self.encoding,
            sampling=self.sampling,
            max_patterns=self.max_patterns,
            passes=self.passes,
            bits=self.bits,
            voltages=getattr(self, "voltages", 1),
            amplitude=_amplitude_V(str(self.amplitude).strip()),
            seed=self.seed,
            path_seed=0,  # so that several seeds can share one table
            active_gates=self.active_gates,
            channels=listed_gates(self.channels),
        )


class ReadsSeries(UsesConductor):
    """A procedure that learns from rows, where pixels applies each word at several amplitudes."""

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
