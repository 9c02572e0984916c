"""Which clips of a corpus are tested."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from sklearn.model_selection import StratifiedKFold

from mesoq.errors import InputError
from mesoq.reservoir.readout.ridge import Split
from mesoq.reservoir.speech.labels import Clip
from mesoq.reservoir.splits import VALIDATIONS, group_folds, in_turn
from mesoq.reservoir.task import no_rows
from mesoq.typing import Integers

FOLDS = 10
_INNER_FOLDS = 5


def make_splits(clips: Sequence[Clip], kind: str, seed: int) -> tuple[list[Split], Split]:
    """The splits that are scored, and the one that trains the stored model on every clip.

    ``kind`` is folds (ten, stratified), takes (the corpus's test set) or speakers (each in turn).
    """
    labels = np.array([clip.label for clip in clips])

    def require(counts: Counter[str], least: int) -> None:
        for label in labels:
            if counts[label] < least:
                raise InputError(
                    f"too few clips: --split {kind} needs at least {least} of each class to train "
                    f"on, and '{label}' has {counts[label]}"
                )

    for clip in clips:
        if kind == "takes" and clip.held_out is None:
            raise InputError(
                "--split takes needs take numbers, a test folder or a testing_list.txt, "
                f"and {clip.path} has none"
            )
        if kind == "speakers" and clip.speaker is None:
            raise InputError(f"--split speakers needs speakers, and {clip.path} has none")
    if kind == "folds":
        require(Counter(labels), FOLDS)
        tests = _folds(labels, no_rows(), FOLDS, seed)
    elif kind == "takes":
        tests = [np.flatnonzero([bool(clip.held_out) for clip in clips])]
        if not len(tests[0]):
            raise InputError("too few clips for --split takes: none is a test clip")
    else:
        speakers = np.array([clip.speaker for clip in clips])
        if len(set(speakers)) < 2:
            raise InputError("too few speakers for --split speakers: it needs two")
        tests = group_folds(labels, speakers, len(clips), seed)
    for test in tests:
        require(Counter(np.delete(labels, test)), 2)
    final = Split(no_rows(), tests[:VALIDATIONS]) if len(tests) > 1 else final_split(labels, seed)
    return in_turn(tests, lambda test: _folds(labels, test, _INNER_FOLDS, seed)), final


def final_split(labels: Integers, seed: int) -> Split:
    """The split that tests nothing and trains on every clip."""
    return Split(no_rows(), _folds(labels, no_rows(), _INNER_FOLDS, seed)[:VALIDATIONS])


def _folds(labels: Integers, without: Integers, most: int, seed: int) -> list[Integers]:
    rows = np.delete(np.arange(len(labels)), without)
    count = min(most, *Counter(labels[rows]).values())
    folds = StratifiedKFold(count, shuffle=True, random_state=seed)
    return [rows[test] for _, test in folds.split(rows, labels[rows])]
