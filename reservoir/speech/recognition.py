"""Learning words from cochleagrams with fixed random masks, or with the paper's pixels."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mesoq.errors import InputError
from mesoq.reservoir.arrays import Arrays, prefixed, section
from mesoq.reservoir.device.calibrated import Responder, row_keys
from mesoq.reservoir.device.tables import Lookup, content_keys
from mesoq.reservoir.readout.ridge import Linear, Matrix, Split, fit_ridge
from mesoq.reservoir.speech.cochleagram import FRAMES
from mesoq.reservoir.speech.ear import CHANNELS
from mesoq.reservoir.speech.encodings import ClipEncoding, Masked, Pixels, clip_encoding
from mesoq.reservoir.task import Advance, Demand, Fit, Settings, Task, unwatched
from mesoq.reservoir.threads import side_by_side
from mesoq.typing import Floats, Integers, Singles

MAX_FEATURES = 300_000_000  # clips times nodes
_PENALTIES = np.array([0.01, 0.1, 1.0, 10.0])
_WITH_CURVE = ("device", "no_device")  # a learning curve costs as much as all other fitting
_SILENCE = np.zeros((CHANNELS, FRAMES), np.float32)  # every clip uses as many patterns as this one


class Features(NamedTuple):
    """Each clip as training sees it, and each tested one as a test does: (clips, features)."""

    training: Singles
    test: Singles


@dataclass(frozen=True)
class ClipModel:
    """A clip encoding and its readout, from cochleagrams (clips, 64, 40) to class scores."""

    kind: ClassVar[str] = "clips"

    encoding: ClipEncoding
    readout: Linear

    def demand(self, responder: Responder) -> Demand:
        """One reading for each pattern that a clip uses."""
        return Demand(self.encoding.uses(_SILENCE).size, not responder.measures)

    def predict(self, inputs: Singles, responder: Responder, call: int = 0) -> Floats:
        """Class scores (clips, classes). A clip's noise depends on that clip alone."""
        return self.readout(clip_features(inputs, self.encoding, responder, test=True))

    def arrays(self) -> dict[str, Any]:
        """The model as named arrays."""
        return prefixed("encoding", asdict(self.encoding)) | prefixed("readout", vars(self.readout))

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "ClipModel":
        """The inverse of `arrays`."""
        stored = section("encoding", arrays)
        encoding = Pixels(**stored) if "bits" in stored else Masked(**stored)
        return cls(encoding, Linear(**section("readout", arrays)))


@dataclass(frozen=True)
class ClipMethod:
    """A fixed encoding, and a readout that is "ridge" or the paper's softmax "network".

    In a run, the traces of two fits hold that network's ``curve`` of accuracy against the epoch.
    """

    settings: Settings

    @cached_property
    def encoding(self) -> ClipEncoding:
        """The masks that the seed draws, or the paper's pixels."""
        return clip_encoding(self.settings.choice, self.settings.gates, self.settings.nodes)

    def demand(self, task: Task) -> Demand:
        """Each clip is read once, whatever the splits. Refuses a corpus that is too large."""
        uses = self.encoding.uses(_SILENCE)
        if len(uses) * len(task.inputs) > MAX_FEATURES:
            raise InputError(f"clips times --nodes must be at most {MAX_FEATURES:,}")
        return Demand(uses.size, self.settings.choice.sampling == "table", len(task.inputs))

    def fit(
        self, task: Task, responders: Mapping[str, Responder], advance: Advance = unwatched
    ) -> dict[str, Fit]:
        """Every clip's features through each responder, then a readout for each split."""
        features = all_features(task.inputs, self.encoding, responders, advance, task.tested)

        def fitted(name: str) -> Fit:
            fit = self.fit_features(task, features[name])
            if self.settings.folder and name in _WITH_CURVE:
                curve = learning_curve(task, features[name], self.settings.epochs)
                fit = replace(fit, traces={"curve": curve})
            advance(1)
            return fit

        return dict(zip(features, side_by_side(fitted, list(features)), strict=True))

    def fit_features(self, task: Task, features: Features) -> Fit:
        """A readout of these features for each split."""
        seen, splits = features.training, task.all_splits
        if self.settings.readout == "ridge":
            readouts = fit_ridge(
                seen, task.wanted, splits, _PENALTIES, weights=task.weights, single=True
            )
        else:
            epochs = self.settings.epochs
            readouts = side_by_side(lambda split: _layers(task, seen, split, epochs)[-1], splits)
        scored = list(zip(task.splits, readouts, _guesses(seen, readouts), strict=False))
        test = np.vstack([readout(features.test[split.test]) for split, readout, _ in scored])
        width = seen.shape[1]
        return Fit(
            task.answers(test),
            [guesses[task.training(split)] for split, _, guesses in scored],
            ClipModel(self.encoding, readouts[task.kept_split]),
            details={"features": width},
            chosen={"nodes": width} if self.settings.choice.encoding == "masked" else {},
        )


def clip_features(
    images: Singles, encoding: ClipEncoding, responder: Responder, test: bool
) -> Singles:
    """The clips' features (clips, features), as training or as a test reads them."""
    if not responder.measures:
        every_clip = np.ones(len(images), bool)
        return looked_up(images, encoding, [responder.lookups[test]], [every_clip])[0]
    uses = np.array([encoding.uses(image) for image in images])
    readings = responder.read("every use", uses, row_keys(len(uses), 0), test)
    responder.tell(np.arange(len(uses)), uses, readings)
    return np.array([encoding.pool(of_clip) for of_clip in readings])


def all_features(
    images: Singles,
    encoding: ClipEncoding,
    responders: Mapping[str, Responder],
    advance: Advance = unwatched,
    tested: Integers | slice = slice(None),
) -> dict[str, Features]:
    """The clips' features through each responder. Each clip's patterns are worked out once."""
    # Only a measured table has a half for the test. Otherwise training and test read the same.
    lookups = {
        name: responder.lookups[: 2 if responder.table else 1]
        for name, responder in responders.items()
        if not responder.measures
    }
    by_half = np.zeros((2, len(images)), bool)
    by_half[0] = by_half[1, tested] = True
    wanted = [by_half[half] for halves in lookups.values() for half in range(len(halves))]
    found = iter(looked_up(images, encoding, sum(lookups.values(), ()), wanted, advance))
    features = {}
    for name, responder in responders.items():
        if responder.measures:
            halves = [clip_features(images, encoding, responder, test=False)]
        else:
            halves = [next(found) for _ in lookups[name]]
            if responder.is_witnessed:
                _tell_looked_up(images, encoding, responder)
        features[name] = Features(halves[0], halves[-1])
    return features


def _tell_looked_up(images: Singles, encoding: ClipEncoding, responder: Responder) -> None:
    """The readings that `looked_up` pools without keeping them."""
    for clip, image in enumerate(images):
        uses = encoding.uses(image)[None]
        readings = responder.lookups[1].read(uses, content_keys(uses.reshape(1, -1)))
        responder.tell(np.array([clip]), uses, readings)


def looked_up(
    images: Singles,
    encoding: ClipEncoding,
    lookups: Sequence[Lookup],
    wanted: Sequence[NDArray[np.bool_]],
    advance: Advance = unwatched,
) -> list[Singles]:
    """Through each of the tables, the features of the clips that are ``wanted`` of it."""
    width = len(encoding.uses(_SILENCE))
    features = [np.zeros((len(images), width), np.float32) for _ in lookups]

    def fill(clip: int) -> None:
        uses = encoding.uses(images[clip])[None]
        key = content_keys(uses.reshape(1, -1))
        for through, lookup, is_wanted in zip(features, lookups, wanted, strict=True):
            if is_wanted[clip]:
                through[clip] = encoding.pool(lookup.read(uses, key)[0])
        advance(0)

    side_by_side(fill, range(len(images)))
    return features


def learning_curve(task: Task, features: Features, epochs: int) -> tuple[Floats, Floats]:
    """The softmax network's training and test accuracy after each epoch, on the first split."""
    split = task.splits[0]
    layers = _layers(task, features.training, split, epochs)
    seen = _guesses(features.training, layers) == task.targets
    unseen = _guesses(features.test[split.test], layers) == task.targets[split.test]
    return seen[:, task.training(split)].mean(axis=1), unseen.mean(axis=1)


def _layers(task: Task, features: Singles, split: Split, epochs: int) -> list[Linear]:
    from mesoq.reservoir.readout.softmax import train_network  # slow to import, for predicting

    rows = task.training(split)
    return train_network(features[rows], task.wanted[rows], epochs, task.weights_of(rows))


def _guesses(features: Matrix, models: Sequence[Linear]) -> Integers:
    """(models, clips), in one product."""
    weights = np.stack([model.weights for model in models], axis=1).astype(features.dtype)
    scores = np.tensordot(features, weights, 1) + [model.intercept for model in models]
    return np.asarray(scores.argmax(axis=2).T)
