"""A folder of recordings with their labels."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from mesoq.errors import InputError
from mesoq.reservoir.speech.audio import SUFFIXES
from mesoq.reservoir.speech.labels import Clip, label_clips, read_manifest, with_test_takes

MAX_CLIPS = 100_000
_MAX_FILES = 1_000_000
MAX_CLASSES = 1_000
DEMO = Path(__file__).with_name("demo_digits")
_MANIFEST = re.compile(r"(?i)manifest\.(csv|tsv|txt)")
_NOISE_FOLDER = "_background_noise_"  # Speech Commands keeps it beside its words
_UNDECODED = re.compile(r"(?i)\.(m4a|mp4|aac|wma|webm|amr|3gp)")


@dataclass(frozen=True)
class Recordings:
    """The labelled clips of a corpus, and what was left out of it."""

    clips: list[Clip]
    labelled_by: str
    skipped: int  # files in the folder that are not recordings
    synthetic: bool
    copies: int = 0  # left out, since they would land in both training and test

    @property
    def classes(self) -> list[str]:
        """The labels, in natural order."""
        return sorted({clip.label for clip in self.clips}, key=_naturally)

    @property
    def copies_note(self) -> str:
        """A clause on the copies, if there were any."""
        return f"; {self.copies:,} copies of other clips were left out" if self.copies else ""

    def digest(self) -> str:
        """A hash of the clips' names, labels and sizes."""
        facts = [(clip.path.name, clip.label, clip.path.stat().st_size) for clip in self.clips]
        return hashlib.sha256(ascii(facts).encode()).hexdigest()


def find_recordings(source: Path, labels: str = "auto") -> Recordings:
    """The clips that a manifest lists, or that a folder holds at any depth.

    ``labels`` says where a folder's labels come from: names, folders, or auto.
    """
    if not source.exists():
        raise InputError(f"{source} does not exist")
    if source.is_dir():
        clips, labelled_by, skipped = _in_folder(source, labels)
    elif _is_recording(source):
        raise InputError(f"{source} is one recording; name the folder that holds them all")
    else:
        clips, labelled_by, skipped = read_manifest(source, MAX_CLIPS), "the manifest", 0
    # One take in two formats would land in both the training set and the test set.
    for name, count in Counter(clip.path.with_suffix("") for clip in clips).items():
        if count > 1:
            raise InputError(f"{count} files called {name} are the same take; keep one")
    # By name, so that the demo set is called what it is, even in a copy or a manifest.
    synthetic = all("_espeak-" in f"_{clip.speaker} {clip.path.name}" for clip in clips)
    found = Recordings(with_test_takes(_spelt_alike(clips)), labelled_by, skipped, synthetic)
    if len(found.classes) < 2:
        raise InputError(f"{source} holds one class only ({clips[0].label}); two are needed")
    if len(found.classes) > MAX_CLASSES:
        raise InputError(f"{source} holds more than the limit of {MAX_CLASSES:,} classes")
    return found


def _in_folder(folder: Path, labels: str) -> tuple[list[Clip], str, int]:
    """The clips, where their labels came from, and how many other files there are."""
    files = list(islice(_walk(folder, set()), _MAX_FILES + 1))
    paths = list(filter(_is_recording, files))
    if len(paths) > MAX_CLIPS or len(files) > _MAX_FILES:
        raise InputError(f"{folder} holds too many files; the limit is {MAX_CLIPS:,} clips")
    manifests = [path for path in folder.iterdir() if _MANIFEST.fullmatch(path.name)]
    if manifests and labels == "auto":
        if len(manifests) > 1:
            raise InputError(f"{folder} holds several manifests; name the one to use")
        clips = read_manifest(manifests[0], MAX_CLIPS)
        return clips, "the manifest", len(set(files) - {clip.path for clip in clips}) - 1
    if not paths:
        foreign = [path for path in files if _UNDECODED.fullmatch(path.suffix)]
        hint = f"; convert its {len(foreign):,} in formats such as M4A" if foreign else ""
        raise InputError(f"{folder} holds no recordings (WAV, FLAC or NIST SPHERE files){hint}")
    return *label_clips(folder, paths, labels), len(files) - len(paths)


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """The files at any depth, a folder's own first. Hidden folders, and any seen, are left out."""
    seen.add(folder.resolve())
    try:
        entries = sorted(folder.iterdir(), key=lambda path: (path.is_dir(), path.name))
    except OSError as error:
        raise InputError(f"{folder} cannot be read: {error.strerror}") from None
    for path in entries:
        if not path.is_dir():
            yield path
        elif not path.name.startswith(".") and path.resolve() not in seen:
            yield from _walk(path, seen)


def _is_recording(path: Path) -> bool:
    """Hidden files, such as ._0_a_1.wav, are none."""
    is_audio = path.suffix.lower() in SUFFIXES
    return is_audio and not path.name.startswith(".") and path.parent.name != _NOISE_FOLDER


def _spelt_alike(clips: list[Clip]) -> list[Clip]:
    """Labels that differ only in case, or in how an accent is encoded, are one class."""
    spellings: dict[str, str] = {}
    alike = []
    for clip in clips:
        label = unicodedata.normalize("NFC", clip.label)
        if "Cc" in map(unicodedata.category, label):
            raise InputError(f"the label {label!r} of {clip.path} holds a control character")
        alike.append(replace(clip, label=spellings.setdefault(label.casefold(), label)))
    return alike


def _naturally(label: str) -> list[str | int]:
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"(\d+)", label))]
