"""``mesoq reproduce``: both papers, redone."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from pymeasure.experiment import BooleanParameter, ListParameter, Parameter

from mesoq.procedures.base import Experiment
from mesoq.procedures.outcome import Outcome, Plan

if TYPE_CHECKING:
    from mesoq.procedures.context import Run


class Reproduce(Experiment):
    """Redo the papers' figures and tables, with the published value, ours and the control.

    Everything is simulated, and no rack is opened.
    """

    name = "reproduce"
    over = None  # nothing is measured

    paper = ListParameter(
        "Paper",
        choices=["both", "transport", "qfwp"],
        default="both",
        description="The transport paper takes a minute or two, and the QFWP's much longer.",
    )
    data = Parameter(
        "Recordings",
        default="",
        description="Spoken digits, of which 500 are used. Without it: the synthetic demo set.",
    )
    quick = BooleanParameter(
        "Quick", default=False, description="Cut everything down, to see that it runs."
    )

    def idle_options(self) -> Mapping[str, str]:
        """The QFWP's paper has no speech."""
        return {"data": "with --paper qfwp"} if self.paper == "qfwp" else {}

    def prepare(self, run: "Run") -> Plan:
        """Read the recordings, and say what will be redone."""
        lines = []
        digest = ""
        if self.paper != "qfwp":
            from mesoq.procedures.papers.transport_speech import paper_clips

            source = Path(self.data).expanduser() if self.data else None
            self._speech = paper_clips(run, source, self.seed)
            lines += ["Transport paper: Figures 2 to 8 and Table 1.", self._speech.describe()]
            digest = self._speech.digest
        if self.paper != "transport":
            from mesoq.procedures.papers import qfwp

            lines.append(qfwp.plan(self.quick))
        return Plan(lines, inputs_digest=digest)

    def compute(self, run: "Run") -> Outcome:
        """Redo each paper, and join the reports."""
        outcome = Outcome([], {})
        if self.paper != "qfwp":
            from mesoq.procedures.papers.transport import reproduce

            outcome = reproduce(run, self._speech, self.seed, self.quick)
        if self.paper != "transport":
            from mesoq.procedures.papers import qfwp

            outcome = qfwp.reproduce(run, self.quick, outcome)
        return outcome
