"""A folder of recordings with their labels."""

import hashlib
import os
import re
import unicodedata
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path

from mesoq.errors import InputError
from mesoq.reservoir.speech.audio import SUFFIXES
from mesoq.reservoir.speech.labels import Clip, label_clips, read_manifest, with_test_takes

MAX_CLIPS = 100_000
MAX_CLASSES = 1_000
DEMO = Path(str(files("mesoq.reservoir") / "demo_digits"))
_MANIFESTS = ("manifest.csv", "manifest.tsv", "manifest.txt")
_NOISE_FOLDER = "_background_noise_"  # Speech Commands keeps it beside its words
_UNDECODED = {".m4a", ".mp4", ".aac", ".wma", ".webm", ".amr", ".3gp"}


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
    if source.is_file() and source.suffix.lower() in SUFFIXES:
        raise InputError(f"{source} is one recording; name the folder that holds them all")
    paths, strays = _walk(source) if source.is_dir() else ([], [source])
    manifests = [
        path
        for path in strays
        if path == source or (path.parent == source and path.name.lower() in _MANIFESTS)
    ]
    if len(manifests) > 1 and labels == "auto":
        raise InputError(f"{source} holds several manifests; name the one to use")
    if manifests and (labels == "auto" or source.is_file()):
        clips, labelled_by = read_manifest(manifests[0], MAX_CLIPS), "the manifest"
        skipped = len(strays) - 1 + len(set(paths) - {clip.path for clip in clips})
    elif paths:
        (clips, labelled_by), skipped = label_clips(source, paths, labels), len(strays)
    else:
        foreign = sum(path.suffix.lower() in _UNDECODED for path in strays)
        hint = f"; convert its {foreign:,} in formats such as M4A, which mesoq cannot decode"
        raise InputError(
            f"{source} holds no recordings (WAV, FLAC or NIST SPHERE files){hint * bool(foreign)}"
        )
    _refuse_copies(clips)
    clips = with_test_takes(_spelt_alike(clips))
    found = Recordings(clips, labelled_by, skipped, all(map(_is_synthetic, clips)))
    if len(found.classes) < 2:
        raise InputError(f"{source} holds one class only ({clips[0].label}); two are needed")
    if len(found.classes) > MAX_CLASSES:
        raise InputError(f"{source} holds {len(found.classes):,} classes; the limit is 1,000")
    return found


def _walk(folder: Path) -> tuple[list[Path], list[Path]]:
    """The recordings, and the other files. Hidden ones, such as ._0_a_1.wav, are other files."""
    recordings: list[Path] = []
    strays: list[Path] = []
    seen: set[Path] = set()

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename} cannot be read: {error.strerror}")

    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        if Path(parent).resolve() in seen:
            folders.clear()
            continue
        seen.add(Path(parent).resolve())
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        is_noise = Path(parent).name == _NOISE_FOLDER
        for path in (Path(parent, name) for name in sorted(names)):
            is_audio = path.suffix.lower() in SUFFIXES and not path.name.startswith(".")
            (recordings if is_audio and not is_noise else strays).append(path)
        if len(recordings) > MAX_CLIPS or len(strays) > 10 * MAX_CLIPS:
            raise InputError(f"{folder} holds too many files; the limit is {MAX_CLIPS:,} clips")
    return recordings, strays


def _refuse_copies(clips: list[Clip]) -> None:
    """One take in two formats would land in both the training set and the test set."""
    first: dict[str, Clip] = {}
    for clip in clips:
        other = first.setdefault(str(clip.path).removesuffix(clip.path.suffix), clip)
        if other is not clip:
            raise InputError(f"{other.path} and {clip.path} are the same take; keep one")


def _spelt_alike(clips: list[Clip]) -> list[Clip]:
    """Labels that differ only in case, or in how an accent is encoded, are one class."""
    spellings: dict[str, str] = {}
    alike = []
    for clip in clips:
        label = unicodedata.normalize("NFC", clip.label)
        if any(unicodedata.category(character) == "Cc" for character in label):
            raise InputError(f"the label {label!r} of {clip.path} holds a control character")
        alike.append(replace(clip, label=spellings.setdefault(label.casefold(), label)))
    return alike


def _is_synthetic(clip: Clip) -> bool:
    """By name, so that the demo set is called what it is, even in a copy or a manifest."""
    return (clip.speaker or "").startswith("espeak-") or "_espeak-" in clip.path.name


def _naturally(label: str) -> list[str | int]:
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"(\d+)", label))]
