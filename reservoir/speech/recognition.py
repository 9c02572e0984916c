"""Readouts trained and scored over splits, the same way for the device and for each control."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mesoq.reservoir.readout.cholesky import Matrix, side_by_side
from mesoq.reservoir.readout.ridge import Linear, Split, fit_ridges
from mesoq.reservoir.readout.softmax import train_network
from mesoq.reservoir.speech.features import Features
from mesoq.typing import Floats, Integers

_PENALTIES = np.array([0.01, 0.1, 1.0, 10.0])


@dataclass(frozen=True)
class Recognised:
    guesses: Integers  # for each tested clip, in the order of the splits
    train_accuracy: float
    models: list[Linear]  # one for each split


def recognise(
    features: Mapping[str, Features],
    labels: Integers,
    splits: Sequence[Split],
    readout: str = "ridge",
    epochs: int = 50,
) -> dict[str, Recognised]:
    classes = int(labels.max()) + 1
    trainings = [np.setdiff1d(np.arange(len(labels)), split.test) for split in splits]
    if readout == "ridge":
        sets = [own.training for own in features.values()]
        models = fit_ridges(sets, np.eye(classes)[labels], splits, _PENALTIES)
    else:
        models = [
            side_by_side(
                lambda rows, own=own: train_network(  # type: ignore[misc]
                    own.training[rows], labels[rows], classes, epochs
                )[-1],
                trainings,
            )
            for own in features.values()
        ]

    def scored(pair: tuple[Features, list[Linear]]) -> Recognised:
        own, fitted = pair
        guesses = [_guesses(own.test[s.test], [m])[0] for s, m in zip(splits, fitted, strict=True)]
        seen = _guesses(own.training, fitted) == labels
        shares = [hits[rows].mean() for hits, rows in zip(seen, trainings, strict=True)]
        tested = [share for share, split in zip(shares, splits, strict=True) if len(split.test)]
        return Recognised(np.concatenate(guesses), float(np.mean(tested or shares)), fitted)

    results = side_by_side(scored, list(zip(features.values(), models, strict=True)))
    return dict(zip(features, results, strict=True))


def learning_curves(
    features: Mapping[str, Features], labels: Integers, test: Integers, epochs: int
) -> dict[str, tuple[Floats, Floats]]:
    """The single-layer network's training and test accuracy after each epoch, on one split."""
    training = np.setdiff1d(np.arange(len(labels)), test)

    def curves(own: Features) -> tuple[Floats, Floats]:
        rows = own.training[training]
        history = train_network(rows, labels[training], int(labels.max()) + 1, epochs)
        return (
            (_guesses(rows, history) == labels[training]).mean(axis=1),
            (_guesses(own.test[test], history) == labels[test]).mean(axis=1),
        )

    return dict(zip(features, side_by_side(curves, list(features.values())), strict=True))


def _guesses(features: Matrix, models: Sequence[Linear]) -> Integers:
    """(models, clips), in one product."""
    weights = np.stack([model.weights for model in models], axis=1).astype(features.dtype)
    scores = np.tensordot(features, weights, 1) + [model.intercept for model in models]
    return np.asarray(scores.argmax(axis=2).T)
