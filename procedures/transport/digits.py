"""``mesoq run digits``"""

from pathlib import Path
from typing import TYPE_CHECKING

from pymeasure.experiment import IntegerParameter, ListParameter, Parameter

from mesoq.procedures.base import Experiment
from mesoq.procedures.outcome import Outcome, Plan
from mesoq.procedures.transport.options import UsesConductor

if TYPE_CHECKING:
    from mesoq.procedures.context import Run


class ReadsSpeech(Experiment):
    data = Parameter(
        "Recordings",
        default="",
        description="A folder of recordings, or a manifest. Without it: the synthetic demo set.",
    )
    labels = ListParameter(
        "Labels",
        choices=["auto", "names", "folders"],
        default="auto",
        description="Where labels come from, if file names and folders disagree.",
    )
    split = ListParameter(
        "Split",
        choices=["folds", "takes", "speakers"],
        default="folds",
        description="Ten folds, takes 0 to 4 as the test, or each speaker left out in turn.",
    )

    @property
    def source(self) -> Path | None:
        return Path(self.data).expanduser() if self.data else None


class Digits(ReadsSpeech, UsesConductor):
    """Recognise spoken words through the conductor, beside two controls without it."""

    name = "digits"

    readout = ListParameter(
        "Readout",
        choices=["ridge", "network"],
        default="ridge",
        description="Ridge regression, or the paper's single-layer network.",
    )
    epochs = IntegerParameter(
        "Epochs", default=50, minimum=1, maximum=1000, description="Of the single-layer network."
    )

    def prepare(self, run: "Run") -> Plan:
        from mesoq.procedures.transport.planning import task_plan
        from mesoq.procedures.transport.speech import load_speech
        from mesoq.reservoir.speech.encodings import clip_encoding

        self._encoding = clip_encoding(self.setup(), len(run.conductor.gates), self.nodes)
        self._speech = speech = load_speech(run, self.source, self.labels, self.split, self.seed)
        uses = speech.count_uses(self._encoding)
        return task_plan(run.conductor, self.setup(), uses, [speech.describe()], speech.digest)

    def compute(self, run: "Run") -> Outcome:
        from mesoq.procedures.transport.digits_task import recognise_speech

        return recognise_speech(
            run, self._speech, self.setup(), self._encoding, self.readout, self.epochs
        )
