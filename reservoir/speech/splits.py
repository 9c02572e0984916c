"""Which clips are tested, and which of the rest choose the readout's penalty."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from sklearn.model_selection import LeaveOneGroupOut, StratifiedKFold

from mesoq.errors import InputError
from mesoq.reservoir.readout.ridge import Split
from mesoq.reservoir.speech.labels import Clip
from mesoq.typing import Integers

FOLDS = 10
_VALIDATIONS = 4
_NOTHING = np.zeros(0, int)


def make_splits(clips: Sequence[Clip], kind: str, seed: int) -> tuple[list[Split], Split]:
    """The splits that are scored, and the one that trains the stored model on every clip.

    ``kind`` is folds (ten, stratified), takes (the corpus's test set) or speakers (each in turn).
    """
    labels = np.array([clip.label for clip in clips])
    everything = np.arange(len(clips))
    if kind == "folds":
        _require(labels, labels, FOLDS, "ten folds need")
        tests = _folds(everything, labels, FOLDS, seed)
    elif kind == "takes":
        if unknown := [clip for clip in clips if clip.held_out is None]:
            raise InputError(
                f"--split takes needs take numbers, a test folder or a testing_list.txt, "
                f"and {unknown[0].path} has none"
            )
        tests = [np.flatnonzero([bool(clip.held_out) for clip in clips])]
        if not len(tests[0]):
            raise InputError("too few clips for --split takes: none is a test take (0 to 4)")
    else:
        if unknown := [clip for clip in clips if clip.speaker is None]:
            raise InputError(f"--split speakers needs speakers, and {unknown[0].path} has none")
        speakers = [clip.speaker for clip in clips]
        if len(set(speakers)) < 2:
            raise InputError(
                "too few speakers for --split speakers: it needs two, and there is one"
            )
        tests = [test for _, test in LeaveOneGroupOut().split(everything, groups=speakers)]

    def split(test: Integers, others: list[Integers]) -> Split:
        training = np.setdiff1d(everything, test)
        _require(labels[training], labels, 2, f"training under --split {kind} needs")
        validations = others if len(others) > 1 else _inner_folds(training, labels, seed)
        return Split(test, validations[:_VALIDATIONS])

    # In this order 0 and 1 validate on each other first, as do 2 and 3, and so share their fits.
    orders = [np.argsort(np.arange(len(tests)) ^ n) for n in range(len(tests))]
    scored = [split(tests[own], [tests[n] for n in others]) for own, *others in orders]
    return scored, split(_NOTHING, tests)


def final_split(labels: Integers, seed: int) -> Split:
    """The split that tests nothing and trains on every clip."""
    return Split(_NOTHING, _inner_folds(np.arange(len(labels)), labels, seed)[:_VALIDATIONS])


def _inner_folds(rows: Integers, labels: Integers, seed: int) -> list[Integers]:
    return _folds(rows, labels, min(5, *Counter(labels[rows]).values()), seed)


def _folds(rows: Integers, labels: Integers, count: int, seed: int) -> list[Integers]:
    folds = StratifiedKFold(count, shuffle=True, random_state=seed)
    return [rows[test] for _, test in folds.split(rows, labels[rows])]


def _require(labels: Integers, all_labels: Integers, least: int, who: str) -> None:
    counts = Counter(labels.tolist())
    rarest = min(np.unique(all_labels).tolist(), key=counts.__getitem__)
    if counts[rarest] < least:
        raise InputError(
            f"too few clips: {who} at least {least} of each class, "
            f"and {rarest!r} has {counts[rarest]}"
        )
