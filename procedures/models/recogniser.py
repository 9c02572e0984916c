"""A trained recogniser on disk, and its use on new recordings."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mesoq.procedures.models.files import open_model, prefixed, save_model, section
from mesoq.procedures.models.sample import StoredSample
from mesoq.reservoir.device.probe import Probe
from mesoq.reservoir.readout.ridge import Linear
from mesoq.reservoir.speech.encodings import ClipEncoding, Masked, Pixels
from mesoq.reservoir.speech.features import Features, looked_up, measured
from mesoq.typing import Integers, Singles

KIND = "recogniser"
_ENCODINGS = {"masked": Masked, "pixels": Pixels}


@dataclass(frozen=True)
class Examples:
    """The training clips' cochleagrams, kept so that a readout can be fitted again."""

    images: NDArray[np.float16]
    labels: Integers
    readout: str
    epochs: int

    @classmethod
    def of(cls, images: Singles, labels: Integers, readout: str, epochs: int) -> "Examples":
        peaks = images.max(axis=(1, 2), keepdims=True).clip(1e-30)  # no encoding sees the scale
        return cls((images / peaks).astype(np.float16), labels, readout, epochs)


@dataclass(frozen=True)
class Recogniser:
    sample: StoredSample
    encoding: ClipEncoding
    readout: Linear
    classes: list[str]
    examples: Examples

    def labels(self, images: Singles, probe: Probe) -> list[str]:
        features = self._features(images, probe, training=False).test
        return [self.classes[best] for best in self.readout(features).argmax(axis=1)]

    def refitted(self, probe: Probe) -> "Recogniser":
        # Slow to import, and predicting needs neither.
        from mesoq.reservoir.speech.recognition import recognise
        from mesoq.reservoir.speech.splits import final_split

        fresh, kept = replace(self, sample=self.sample.remeasured(probe)), self.examples
        features = fresh._features(kept.images.astype(np.float32), probe, training=True)
        split = final_split(kept.labels, self.sample.seed)
        found = recognise({"": features}, kept.labels, [split], kept.readout, kept.epochs)[""]
        return replace(fresh, readout=found.models[0])

    def count_uses(self, clips: int | None = None) -> int:
        """For so many new clips, or else for the training clips."""
        images = self.examples.images
        return self.encoding.uses(images[0].astype(np.float32)).size * (clips or len(images))

    def save(self, folder: Path) -> None:
        name = next(name for name, kind in _ENCODINGS.items() if isinstance(self.encoding, kind))
        arrays = self.sample.arrays()
        for part in ("encoding", "readout", "examples"):
            arrays |= prefixed(part, vars(getattr(self, part)))
        save_model(folder, KIND, {"encoding": name, "classes": self.classes}, arrays)

    @classmethod
    def load(cls, folder: str | Path) -> "Recogniser":
        with open_model(Path(folder), KIND) as (description, arrays):
            readout, classes = Linear(**section("readout", arrays)), description["classes"]
            if len(classes) != len(readout.intercept):
                raise ValueError("the classes do not match the readout")
            return cls(
                StoredSample.from_arrays(arrays),
                _ENCODINGS[description["encoding"]](**section("encoding", arrays)),
                readout,
                classes,
                Examples(**section("examples", arrays)),
            )

    def _features(self, images: Singles, probe: Probe, training: bool) -> Features:
        sample = self.sample
        if sample.table is None:
            rng = np.random.default_rng(sample.seed)
            found = measured(images, self.encoding, probe, sample.volts, rng)
        else:
            lookup = sample.table.lookups(sample.seed)[0 if training else 1]
            (found,) = looked_up(images, self.encoding, [lookup])
        return Features(found, found)
