"""A trained recogniser on disk, and its use on new recordings."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mesoq.procedures.models.conductor import StoredModel
from mesoq.procedures.models.files import open_model
from mesoq.reservoir.device.probe import Probe
from mesoq.reservoir.task import Task
from mesoq.typing import Integers, Singles

KIND = "recogniser"


@dataclass(frozen=True)
class Recogniser:
    """A model of spoken words, with its training clips, so that it can be fitted again."""

    stored: StoredModel
    classes: list[str]
    images: NDArray[np.float16]  # cochleagrams
    numbers: Integers  # of their classes

    @classmethod
    def of(cls, stored: StoredModel, classes: list[str], task: Task) -> "Recogniser":
        """The model that was fitted to a task's clips."""
        # No encoding sees a clip's scale, so each is stored with a peak of 1.
        peaks = task.inputs.max(axis=(1, 2), keepdims=True).clip(1e-30)
        return cls(stored, classes, (task.inputs / peaks).astype(np.float16), task.targets)

    @property
    def count_examples(self) -> int:
        """How many items it is fitted to."""
        return len(self.images)

    def labels(self, images: Singles, probe: Probe) -> list[str]:
        """The likeliest class of each cochleagram."""
        return [self.classes[best] for best in self.stored.predictor(probe)(images).argmax(axis=1)]

    def refitted(self, probe: Probe) -> "Recogniser":
        """The recogniser for the sample as it answers now."""
        from mesoq.reservoir.speech.splits import final_split  # slow to import, for predicting

        split = final_split(self.numbers, self.stored.sample.choice.seed)
        task = Task(self.images.astype(np.float32), self.numbers, [split])
        return replace(self, stored=self.stored.refitted(task, probe))

    def save(self, folder: Path) -> None:
        """Write ``model.json`` and ``model.npz``."""
        examples = {"examples.images": self.images, "examples.labels": self.numbers}
        self.stored.save(folder, KIND, {"classes": self.classes}, examples)

    @classmethod
    def load(cls, folder: str | Path) -> "Recogniser":
        """Read the recogniser in a run folder."""
        with open_model(Path(folder), KIND) as (description, arrays):
            classes, numbers = description["classes"], arrays["examples.labels"]
            if len(classes) != numbers.max() + 1:
                raise ValueError("the classes do not match the examples")
            stored = StoredModel.read(description, arrays)
            return cls(stored, classes, arrays["examples.images"], numbers)
