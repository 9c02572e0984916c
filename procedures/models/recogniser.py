"""Between recordings of words and a stored model."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from mesoq.files import Json
from mesoq.procedures.folder import PathLike
from mesoq.procedures.models.stored import Questions, Request
from mesoq.reservoir.arrays import Arrays
from mesoq.reservoir.speech.cochleagram import cochleagrams
from mesoq.reservoir.task import Task
from mesoq.typing import Integers


@dataclass(frozen=True)
class Recogniser:
    """The `Adapter` that gives each recording one of its classes."""

    kind: ClassVar[str] = "recogniser"

    classes: list[str]
    images: NDArray[Any]  # the training clips' cochleagrams
    labels: Integers  # the numbers of their classes

    def task(self, seed: int) -> Task:
        """The training clips."""
        from mesoq.reservoir.speech.splits import final_split  # slow to import, for predicting

        return Task(self.images.astype(np.float32), self.labels, [final_split(self.labels, seed)])

    def questions(self, files: Sequence[PathLike], request: Request) -> Questions:
        """Hear each recording. Its answer is the likeliest class."""
        request.refuse_series_options()
        with request.monitor.progress("cochleagrams", len(files)) as advance:
            images = cochleagrams([Path(file) for file in files], advance)
        return Questions(
            len(files), lambda predict: [self.classes[n] for n in predict(images).argmax(axis=1)]
        )

    def stored(self) -> tuple[Json, Arrays]:
        """No encoding sees a clip's scale, so each is stored with a peak of 1."""
        peaks = self.images.max(axis=(1, 2), keepdims=True).astype(np.float32).clip(1e-30)
        images = (self.images / peaks).astype(np.float16)
        return {"classes": self.classes}, {
            "examples.images": images,
            "examples.labels": self.labels,
        }

    @classmethod
    def from_stored(cls, description: Json, arrays: Arrays) -> "Recogniser":
        """The inverse of `stored`."""
        classes = description["classes"]
        labels = arrays["examples.labels"]
        if len(classes) != labels.max() + 1:
            raise ValueError("the classes do not match the examples")
        return cls(classes, arrays["examples.images"], labels)
