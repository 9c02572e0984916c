"""Learning words from cochleagrams with fixed random masks, or with the paper's pixels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar, NamedTuple, cast

import numpy as np

from mesoq.errors import InputError
from mesoq.reservoir.arrays import Arrays, prefixed, section
from mesoq.reservoir.device.calibrated import Responder, row_keys
from mesoq.reservoir.device.tables import Lookup, content_keys
from mesoq.reservoir.readout.ridge import Linear, Matrix, fit_ridges
from mesoq.reservoir.speech.cochleagram import FRAMES
from mesoq.reservoir.speech.ear import CHANNELS
from mesoq.reservoir.speech.encodings import ClipEncoding, Masked, Pixels
from mesoq.reservoir.task import Fit, Task
from mesoq.reservoir.threads import one_blas_thread, side_by_side
from mesoq.simulators.compiled import in_threads
from mesoq.typing import Floats, Integers, Singles

MAX_FEATURES = 300_000_000  # clips times nodes
_PENALTIES = np.array([0.01, 0.1, 1.0, 10.0])


class Features(NamedTuple):
    """Each clip as training sees it, and as a test does: (clips, features)."""

    training: Singles
    test: Singles


@dataclass(frozen=True)
class ClipModel:
    """A clip encoding and its readout, from cochleagrams (clips, 64, 40) to class scores."""

    kind: ClassVar[str] = "clips"
    applied: ClassVar[bool] = False

    method: "ClipMethod"
    readout: Linear

    @property
    def readings_per_item(self) -> int:
        """How many patterns one clip uses."""
        return int(self.method.encoding.uses(np.zeros((CHANNELS, FRAMES), np.float32)).size)

    def predict(self, inputs: Singles, responder: Responder, call: int = 0) -> Floats:
        """Class scores (clips, classes). A clip's noise depends on that clip alone."""
        return self.readout(clip_features(inputs, self.method.encoding, responder, test=True))

    def refitted(self, task: Task, responder: Responder) -> "ClipModel":
        """The same encoding, with its readout fitted again."""
        own = clip_features(task.inputs, self.method.encoding, responder, test=False)
        return cast(ClipModel, self.method.fit_features(task, {"": Features(own, own)})[""].model)

    def arrays(self) -> dict[str, Any]:
        """The model as named arrays."""
        training = {"readout": self.method.readout, "epochs": self.method.epochs}
        arrays = prefixed("encoding", asdict(self.method.encoding)) | prefixed("examples", training)
        return arrays | prefixed("readout", vars(self.readout))

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "ClipModel":
        """The inverse of `arrays`."""
        stored = section("encoding", arrays)
        encoding = Pixels(**stored) if "bits" in stored else Masked(**stored)
        method = ClipMethod(
            encoding, str(arrays["examples.readout"]), int(arrays["examples.epochs"])
        )
        return cls(method, Linear(**section("readout", arrays)))


@dataclass(frozen=True)
class ClipMethod:
    """A fixed encoding, and a ``readout`` that is "ridge" or the paper's softmax "network".

    With ``curves``, each fit's details hold that network's accuracy after each epoch.
    """

    applied: ClassVar[bool] = False

    encoding: ClipEncoding
    readout: str = "ridge"
    epochs: int = 50
    curves: bool = False

    def readings_per_item(self, task: Task) -> int:
        """How many patterns one clip uses. Refuses a corpus that is too large."""
        uses = self.encoding.uses(task.inputs[0])
        if len(uses) * len(task.inputs) > MAX_FEATURES:
            raise InputError(f"clips times --nodes must be at most {MAX_FEATURES:,}")
        return int(uses.size)

    def fit(
        self, task: Task, responders: Mapping[str, Responder], advance: Callable[[int], None]
    ) -> dict[str, Fit]:
        """Every clip's features through each responder, then a readout for each split."""
        features = all_features(task.inputs, self.encoding, responders, lambda: advance(0))
        advance(1)
        fits = self.fit_features(task, features)
        advance(len(responders) - 1)
        curves = learning_curves(features, task, self.epochs) if self.curves else {}
        for name, curve in curves.items():
            fits[name] = replace(fits[name], details={**fits[name].details, "curve": curve})
        return fits

    def fit_features(self, task: Task, features: Mapping[str, Features]) -> dict[str, Fit]:
        """The fit for each set of features."""
        splits = task.all_splits
        sets = [own.training for own in features.values()]
        if self.readout == "ridge":
            readouts = fit_ridges(sets, task.wanted, splits, _PENALTIES, single=True)
        else:
            jobs = [(own, task.training(split)) for own in sets for split in splits]
            layers = side_by_side(lambda job: _trained(*job, task, self.epochs)[-1], jobs)
            readouts = [layers[n : n + len(splits)] for n in range(0, len(jobs), len(splits))]

        def scored(pair: tuple[Features, list[Linear]]) -> Fit:
            own, fitted = pair
            model = ClipModel(self, fitted[-1 if task.final else 0])
            test = np.vstack(
                [f(own.test[s.test]) for s, f in zip(task.splits, fitted, strict=False)]
            )
            seen = zip(_guesses(own.training, fitted), task.splits, strict=False)
            training = [guesses[task.training(split)] for guesses, split in seen]
            details = {"test_loss": task.loss(test, task.tested)} if len(test) else {}
            return Fit(model, task.answers(test), training, details)

        found = side_by_side(scored, list(zip(features.values(), readouts, strict=True)))
        return dict(zip(features, found, strict=True))


def clip_features(
    images: Singles, encoding: ClipEncoding, responder: Responder, test: bool
) -> Singles:
    """The clips' features (clips, features), as training or as a test reads them."""
    if not responder.measures:
        return looked_up(images, encoding, [responder.lookups[test]])[0]
    uses = np.array([encoding.uses(image) for image in images])
    readings = responder.read("every use", uses, row_keys(len(uses), 0), test)
    return np.array([encoding.pool(own) for own in readings])


def all_features(
    images: Singles,
    encoding: ClipEncoding,
    responders: Mapping[str, Responder],
    poll: Callable[[], None] = lambda: None,
) -> dict[str, Features]:
    """The clips' features through each responder. Each clip's patterns are worked out once."""
    tables = {
        id(one): one for own in responders.values() if not own.measures for one in own.lookups
    }
    found = dict(zip(tables, looked_up(images, encoding, [*tables.values()], poll), strict=True))
    return {
        name: Features(*[clip_features(images, encoding, own, test=False)] * 2)
        if own.measures
        else Features(*(found[id(lookup)] for lookup in own.lookups))
        for name, own in responders.items()
    }


def looked_up(
    images: Singles,
    encoding: ClipEncoding,
    lookups: Sequence[Lookup],
    poll: Callable[[], None] = lambda: None,
) -> list[Singles]:
    """The clips' features through each of the tables."""
    width = len(encoding.uses(images[0]))
    features = [np.empty((len(images), width), np.float32) for _ in lookups]

    def fill(part: slice) -> None:
        for n in range(part.start, part.stop):
            uses = encoding.uses(images[n])[None]
            key = content_keys(uses.reshape(1, -1))
            for own, lookup in zip(features, lookups, strict=True):
                own[n] = encoding.pool(lookup.read(uses, key)[0])
            poll()

    with one_blas_thread():
        in_threads(fill, len(images), 16)
    return features


def learning_curves(
    features: Mapping[str, Features], task: Task, epochs: int
) -> dict[str, tuple[Floats, Floats]]:
    """The softmax network's training and test accuracy after each epoch, on the first split."""
    training, test = task.training(task.splits[0]), task.splits[0].test

    def curves(own: Features) -> tuple[Floats, Floats]:
        history = _trained(own.training, training, task, epochs)
        return (
            (_guesses(own.training, history) == task.targets)[:, training].mean(axis=1),
            (_guesses(own.test[test], history) == task.targets[test]).mean(axis=1),
        )

    return dict(zip(features, side_by_side(curves, list(features.values())), strict=True))


def _trained(features: Singles, rows: Integers, task: Task, epochs: int) -> list[Linear]:
    from mesoq.reservoir.readout.softmax import train_network  # slow to import, for predicting

    return train_network(features[rows], task.targets[rows], task.classes, epochs)


def _guesses(features: Matrix, models: Sequence[Linear]) -> Integers:
    """(models, clips), in one product."""
    weights = np.stack([model.weights for model in models], axis=1).astype(features.dtype)
    scores = np.tensordot(features, weights, 1) + [model.intercept for model in models]
    return np.asarray(scores.argmax(axis=2).T)
