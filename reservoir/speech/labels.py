"""Each recording's label and speaker, from its name, its folder or a manifest."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PureWindowsPath

from mesoq.errors import InputError

MAX_MANIFEST_BYTES = 100_000_000
# FSDD and AudioMNIST.
_PLAIN = re.compile(r"([^_]+)_(.+)_(\d{1,9})")
# TI46: the word's code, the speaker, the session (e for enrolment) and the token.
_TI46 = re.compile(r"([0-9a-z]{2})([fm][1-8])s([e1-8])t(\d)")
# Speech Commands: a hash of the speaker, and a count. The folder is the word.
_COMMANDS = re.compile(r"([^_]+)_nohash_\d+")
_LEADING_WORD = re.compile(r"\d+|[^\W\d_]+")
_SUBSETS = {"train", "training", "test", "testing", "val", "valid", "validation", "dev"}
_COLUMNS = {
    "file": {"file", "path", "filename", "file name", "file_name", "recording"},
    "label": {"label", "class", "digit", "word"},
    "speaker": {"speaker"},
    "take": {"take"},
}


@dataclass(frozen=True)
class Clip:
    """One recording, with what is known about it."""

    path: Path
    label: str
    speaker: str | None = None
    held_out: bool | None = None  # whether its corpus counts it as a test take


class RecurringNames(InputError):
    """Every folder holds the same file names, so either could be the labels."""


def label_clips(root: Path, paths: list[Path], source: str) -> tuple[list[Clip], str]:
    """The clips under ``root``, and in words where their labels came from.

    ``source`` is names, folders, or auto for whichever of the two is evident.
    """
    named = [_from_name(path) for path in paths]
    folders = [path.relative_to(root).parts[:-1] for path in paths]
    if source == "names" and not any(named):
        named = [_in_speaker_folder(*pair) for pair in zip(paths, folders, strict=True)]
    if source == "auto":
        source = _evident_source(root, named, folders)
        if source == "folders" and not any(named) and _names_recur(paths, folders):
            raise RecurringNames(
                f"in {root} the same file names recur in each folder, so the folders may be "
                "speakers; choose with --labels folders, or with --labels names, which takes "
                "the word or number that a name begins with"
            )
    if source == "names":
        for path, clip in zip(paths, named, strict=True):
            if clip is None:
                raise InputError(
                    f"{path} is not named label_speaker_take (as 7_theo_12.wav) or as in TI46; "
                    "rename it, use a folder for each class, or add a manifest.csv"
                )
        return [clip for clip in named if clip], "file names"
    clips = []
    tests = {home: _testing_list(home) for home in {path.parent.parent for path in paths}}
    for path, clip, parts in zip(paths, named, folders, strict=True):
        if not parts:
            raise InputError(f"{path} lies outside the folders of the classes, so it has no label")
        commands = _COMMANDS.fullmatch(path.stem.lower())
        speaker = clip.speaker if clip else commands[1] if commands else None
        held_out = clip.held_out if clip else _in_test_folder(parts[:-1])
        if (listed := tests[path.parent.parent]) is not None:
            held_out = (parts[-1].casefold(), path.stem.casefold()) in listed
        clips.append(Clip(path, parts[-1], speaker, held_out))
    return clips, "folder names"


def _is_test_take(take: int) -> bool:
    """FSDD tests on takes 0 to 4."""
    return take < 5


def _testing_list(home: Path) -> set[tuple[str, str]] | None:
    """The (folder, name) of each test clip, where a corpus lists them as Speech Commands does."""
    if not (path := home / "testing_list.txt").is_file():
        return None
    entries = [PureWindowsPath(line.strip().casefold()) for line in _lines(path)]
    return {(entry.parent.name, entry.stem) for entry in entries}


def _names_recur(paths: list[Path], folders: list[tuple[str, ...]]) -> bool:
    """Whether most names stand in every folder, and are more than a running number."""
    places = {(path.stem.lower(), path.parent.name) for path in paths}
    counts = Counter(name for name, _ in places if not _COMMANDS.fullmatch(name))
    homes = len({parts[-1:] for parts in folders})
    everywhere = [name for name, count in counts.items() if count == homes]
    numbered = len({re.sub(r"\d+", "0", name, count=1) for name in counts}) == 1
    if numbered and len(counts) > 11:  # more than the digits, and ten
        return False
    return len(everywhere) > max(1, len(counts) / 2)


def _in_speaker_folder(path: Path, folders: tuple[str, ...]) -> Clip | None:
    """As anna/7b.wav or anna/seven 2.wav."""
    word = _LEADING_WORD.match(path.stem.lower())
    if not word or not folders:
        return None
    speaker = next((part for part in map(str.lower, folders[::-1]) if part not in _SUBSETS), None)
    return Clip(path, _plain_number(word[0]), speaker, _in_test_folder(folders))


def _plain_number(label: str) -> str:
    return str(int(label)) if label.isdecimal() else label


def _in_test_folder(folders: tuple[str, ...]) -> bool | None:
    """As in test/yes/a.wav beside train/yes/b.wav."""
    subsets = _SUBSETS.intersection(map(str.lower, folders))
    return any(name.startswith("test") for name in subsets) if subsets else None


def _from_name(path: Path) -> Clip | None:
    name = path.stem.lower()
    if (match := _PLAIN.fullmatch(name)) and not _COMMANDS.fullmatch(name):
        return Clip(path, _plain_number(match[1]), match[2], _is_test_take(int(match[3])))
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


def read_manifest(path: Path, max_clips: int) -> list[Clip]:
    """The clips that a table lists, in columns file and label, and if known speaker and take.

    Files are relative to the manifest.
    """
    try:
        rows = list(islice(_rows(path, _lines(path)), max_clips + 1))
    except csv.Error as error:
        raise InputError(f"{path} cannot be read as a manifest: {error}") from None
    if not rows:
        raise InputError(f"{path} lists no recordings")
    if len(rows) > max_clips:
        raise InputError(f"{path} lists more than the limit of {max_clips:,} clips")
    clips = []
    for line, row in rows:
        for column in [name for name, cell in row.items() if not cell]:
            raise InputError(f"{path}, line {line}: the {column} is missing")
        if "\N{REPLACEMENT CHARACTER}" in "".join(row.values()):
            raise InputError(f"{path}, line {line}: this is not UTF-8; save the file as CSV UTF-8")
        recording = path.parent / PureWindowsPath(row["file"]).as_posix()
        if not recording.is_file():
            raise InputError(f"{path}, line {line}: {recording} does not exist")
        take = re.fullmatch(r"(\d{1,9})([.,]0*)?", row.get("take", "0"))  # pandas writes 3.0
        if take is None:
            raise InputError(f"{path}, line {line}: the take {row['take']!r} is not a whole number")
        speaker = row.get("speaker", "").casefold() or None
        held_out = _is_test_take(int(take[1])) if "take" in row else None
        clips.append(Clip(recording, row["label"], speaker, held_out))
    return sorted(clips, key=lambda clip: clip.path)


def _lines(path: Path) -> list[str]:
    from mesoq.reservoir.series.text import open_text  # pandas is slow to import

    if path.stat().st_size > MAX_MANIFEST_BYTES:
        raise InputError(f"{path} is too large; the limit is {MAX_MANIFEST_BYTES:,} bytes")
    try:
        with open_text(path) as file:
            return file.readlines()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error}") from None


def _rows(path: Path, lines: list[str]) -> Iterator[tuple[int, dict[str, str]]]:
    """The header is the first line that some delimiter splits into a file and a label column."""
    for above, line in enumerate(lines[:100], 1):
        for delimiter in ",;\t|":
            names = [name.lower() for name in next(_split([line], delimiter), [])]
            places = {
                key: next(n for n, name in enumerate(names) if name in spellings)
                for key, spellings in _COLUMNS.items()
                if spellings & set(names)
            }
            if {"file", "label"} <= places.keys():
                for number, cells in enumerate(_split(lines[above:], delimiter), above + 1):
                    if any(cells[len(names) :]):
                        raise InputError(f"{path}, line {number}: more fields than the header has")
                    if any(cells) and not cells[0].startswith("# "):
                        cells += [""] * len(names)
                        yield number, {key: cells[n] for key, n in places.items()}
                return
    raise InputError(f"{path} needs a header with the columns file and label")


def _split(lines: list[str], delimiter: str) -> Iterator[list[str]]:
    for cells in csv.reader(lines, delimiter=delimiter, skipinitialspace=True):
        yield [cell.strip() for cell in cells]
