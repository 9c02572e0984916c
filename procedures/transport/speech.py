"""A labelled corpus, heard through the ear and split, before anything is measured."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path
from textwrap import shorten
from typing import TYPE_CHECKING

import numpy as np

from mesoq.errors import InputError
from mesoq.procedures.migrations import migrated_recordings
from mesoq.reservoir.recordings import DEMO, Recordings
from mesoq.reservoir.speech.cochleagram import cochleagrams
from mesoq.reservoir.speech.copies import originals
from mesoq.reservoir.speech.splits import make_splits
from mesoq.reservoir.task import Task

if TYPE_CHECKING:
    from mesoq.procedures.context import Run


@dataclass(frozen=True)
class Speech:
    """A corpus, and the task of telling each clip's class from its cochleagram."""

    recordings: Recordings
    task: Task
    split_name: str

    @property
    def digest(self) -> str:
        """A hash by which a resumed run knows its corpus."""
        labels = self.task.targets.tobytes()
        return hashlib.sha256(self.recordings.digest().encode() + labels).hexdigest()

    def describe(self) -> str:
        """The plan's line about the data."""
        found = self.recordings
        kind = "synthetic clips (espeak-ng)" if found.synthetic else "recordings"
        line = (
            f"Data: {len(found.clips):,} {kind} in {len(found.classes)} classes "
            f"({shorten(', '.join(found.classes), 100)}), labelled by {found.labelled_by}"
        )
        if found.skipped:
            line += f"; {found.skipped:,} other files skipped"
        return f"{line}{found.copies_note}."


def find_corpus(run: "Run", source: Path | None, labels: str = "auto") -> Recordings:
    """The recordings under ``source``, or else the demo set, as the run first found them."""
    return migrated_recordings(source or DEMO, labels, run.format)


def heard(run: "Run", recordings: Recordings, split: str, seed: int) -> Speech:
    """Compute the clips' cochleagrams, leave out copies, and make the splits."""
    clips = recordings.clips
    paths = tuple(clip.path for clip in clips)
    if paths not in run.shared:
        with run.progress("cochleagrams", len(clips)) as advance:
            run.shared[paths] = cochleagrams(paths, advance)
    images = run.shared[paths]
    classes = recordings.classes
    labels = np.array([classes.index(clip.label) for clip in clips], np.int64)
    kept = originals(images, labels)
    clips = [clips[n] for n in kept]
    recordings = replace(recordings, clips=clips, copies=len(labels) - len(kept))
    try:
        task = Task(images[kept], labels[kept], *make_splits(clips, split, seed))
    except InputError as error:
        raise InputError(f"{error}{recordings.copies_note}") from None
    if split == "speakers":
        _, speakers = np.unique([str(clip.speaker) for clip in clips], return_inverse=True)
        task = replace(task, groups=speakers)
    return Speech(recordings, task, split)
