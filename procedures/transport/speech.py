"""A labelled corpus, heard through the ear and split, before anything is measured."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from mesoq.errors import InputError
from mesoq.reservoir.readout.ridge import Split
from mesoq.reservoir.recordings import DEMO, Recordings, find_recordings
from mesoq.reservoir.speech.cochleagram import cochleagrams
from mesoq.reservoir.speech.copies import originals
from mesoq.reservoir.speech.labels import FSDD_TEST_TAKES, RecurringNames, with_test_takes
from mesoq.reservoir.speech.splits import make_splits
from mesoq.typing import Integers, Singles

if TYPE_CHECKING:
    from mesoq.procedures.context import Run


@dataclass(frozen=True)
class Speech:
    """A corpus as cochleagrams (clips, 64, 40), with class numbers (clips,) and splits."""

    recordings: Recordings
    images: Singles
    labels: Integers
    split_name: str
    splits: list[Split]
    final: Split  # trains on every clip

    @property
    def tested(self) -> Integers:
        """The test clips, split after split."""
        return np.concatenate([split.test for split in self.splits])

    @property
    def digest(self) -> str:
        """A hash by which a resumed run knows its corpus."""
        return hashlib.sha256(self.recordings.digest().encode() + self.labels.tobytes()).hexdigest()

    def describe(self) -> str:
        """The plan's line about the data."""
        found = self.recordings
        kind = "synthetic clips (espeak-ng)" if found.synthetic else "recordings"
        skipped = f"; {found.skipped:,} other files skipped" if found.skipped else ""
        copies = f"; {found.copies:,} copies of other clips left out" if found.copies else ""
        names = ", ".join(found.classes[:12] + ["..."] * (len(found.classes) > 12))
        return (
            f"Data: {len(found.clips):,} {kind} in {len(found.classes)} classes ({names}), "
            f"labelled by {found.labelled_by}{skipped}{copies}."
        )


def find_corpus(run: "Run", source: Path | None, labels: str = "auto") -> Recordings:
    """The recordings under ``source``, or else the demo set, as the run first found them."""
    try:
        found = find_recordings(source or DEMO, labels)
    except RecurringNames:
        if run.format > 1:
            raise
        found = find_recordings(source or DEMO, "folders")  # format 1 did not ask
    if run.format < 3:  # which tested these takes of any corpus
        found = replace(found, clips=with_test_takes(found.clips, FSDD_TEST_TAKES))
    if run.format == 1 and found.synthetic:  # its demo set had no numbered voices
        return replace(found, clips=[clip for clip in found.clips if "-v" not in str(clip.speaker)])
    return found


def load_speech(run: "Run", source: Path | None, labels: str, split: str, seed: int) -> Speech:
    """Find, hear and split the recordings under ``source``, or else the demo set."""
    return heard(run, find_corpus(run, source, labels), split, seed)


def heard(run: "Run", recordings: Recordings, split: str, seed: int) -> Speech:
    """Compute the clips' cochleagrams, leave out copies, and make the splits."""
    clips = recordings.clips
    with run.progress("cochleagrams", len(clips)) as advance:
        images = cochleagrams([clip.path for clip in clips], advance)
    numbers = {label: number for number, label in enumerate(recordings.classes)}
    wanted = np.array([numbers[clip.label] for clip in clips], np.int64)
    kept = originals(images, wanted)
    if copies := len(clips) - len(kept):
        clips, images, wanted = [clips[n] for n in kept], images[kept], wanted[kept]
        recordings = replace(recordings, clips=clips, copies=copies)
    try:
        return Speech(recordings, images, wanted, split, *make_splits(clips, split, seed))
    except InputError as error:
        left_out = f"; {copies:,} copies of other clips were left out" * bool(copies)
        raise InputError(f"{error}{left_out}") from None
