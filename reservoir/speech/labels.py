"""Labels from file names or from folders."""

import re
from dataclasses import dataclass
from pathlib import Path

from mesoq.errors import InputError

# FSDD and AudioMNIST.
_PLAIN = re.compile(r"([^_]+)_(.+)_(\d{1,9})")
# TI46: the word's code, the speaker, the session (e for enrolment) and the token.
_TI46 = re.compile(r"([0-9a-z]{2})([fm][1-8])s([e1-8])t(\d)")
_SUBSETS = {"train", "training", "test", "testing", "val", "valid", "validation", "dev"}


@dataclass(frozen=True)
class Clip:
    path: Path
    label: str
    speaker: str | None = None
    held_out: bool | None = None  # whether its corpus counts it as a test take


def is_test_take(take: int) -> bool:
    """As FSDD has it."""
    return take < 5


def label_clips(root: Path, paths: list[Path], source: str) -> tuple[list[Clip], str]:
    """The clips, and in words where their labels came from."""
    named = [_from_name(path) for path in paths]
    folders = [path.relative_to(root).parts[:-1] for path in paths]
    if source == "auto":
        source = _evident_source(root, named, folders)
    if source == "names":
        for path, clip in zip(paths, named, strict=True):
            if clip is None:
                raise InputError(
                    f"{path} is not named label_speaker_take (as 7_theo_12.wav) or as in TI46; "
                    "rename it, use a folder for each class, or add a manifest.csv"
                )
        return [clip for clip in named if clip], "file names"
    clips = []
    for path, clip, parts in zip(paths, named, folders, strict=True):
        if not parts:
            raise InputError(f"{path} lies outside the folders of the classes, so it has no label")
        known = (clip.speaker, clip.held_out) if clip else (None, _in_test_folder(parts[:-1]))
        clips.append(Clip(path, parts[-1], *known))
    return clips, "folder names"


def _in_test_folder(folders: tuple[str, ...]) -> bool | None:
    """As in test/yes/a.wav beside train/yes/b.wav."""
    subsets = _SUBSETS.intersection(map(str.lower, folders))
    return any(name.startswith("test") for name in subsets) if subsets else None


def _from_name(path: Path) -> Clip | None:
    name = path.stem.lower()
    if match := _PLAIN.fullmatch(name):
        label = str(int(match[1])) if match[1].isdecimal() else match[1]
        return Clip(path, label, match[2], is_test_take(int(match[3])))
    if match := _TI46.fullmatch(name):
        return Clip(path, match[1].removeprefix("0"), match[2], match[3] != "e")
    return None


def _evident_source(root: Path, named: list[Clip | None], folders: list[tuple[str, ...]]) -> str:
    homes = [parts[-1].lower() if parts else "" for parts in folders]
    if len(set(homes)) == 1:
        return "names"
    known = [(clip, home) for clip, home in zip(named, homes, strict=True) if clip]
    short = all(len(clip.label) <= 2 for clip, _ in known)  # digits, letters or TI46's codes
    # With most files named by rule, one that is not is a slip, and no reason to trust folders.
    if 2 * len(known) <= len(named) or len({clip.label for clip, _ in known}) == 1:
        above = {tuple(part.lower() for part in parts[:-1]) for parts in folders if parts}
        if len({tuple(part for part in own if part not in _SUBSETS) for own in above}) > 1:
            raise InputError(
                f"{root} has folders within folders, and either could be the classes; "
                "--labels folders takes the innermost, and a manifest.csv can say anything else"
            )
        return "folders"
    if all(clip.label == home for clip, home in known):
        return "folders"
    pairs = {(clip.label, home) for clip, home in known}
    if short and (
        all(clip.speaker == home for clip, home in known)
        or len(pairs) == len(dict(pairs))
        or len(pairs) > 2 * len(set(homes))
    ):
        return "names"
    raise InputError(
        f"in {root} both the file names and the folders could be the labels, and they disagree; "
        "choose with --labels names or --labels folders"
    )
