"""Each recording's label and speaker, from its name, its folder or a manifest.

Folders called train or test only say which clips are tested. Beyond that:

1. Clips in one folder are labelled by their names.
2. The folders are the labels where the names give none, or give the same.
3. Names of digits are the labels where the folders are their speakers, hold three or more of them
   each, or keep each digit together.

In any other case the user is asked.
"""

import csv
import math
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path, PureWindowsPath

from mesoq.errors import InputError

MAX_MANIFEST_BYTES = 100_000_000
FSDD_TEST_TAKES = range(5)
# The demo set is laid out as FSDD is.
_FSDD_SPEAKER = re.compile(r"george|jackson|lucas|nicolas|theo|yweweler|espeak-.*")
_TESTED_TAKES = 0.1  # the share of any other corpus's takes, as in FSDD
_LABEL_SPEAKER_TAKE = re.compile(r"([^_]+)_(?!nohash_)(.+)_(\d{1,9})")
# The word's code, the speaker, the session (e for enrolment) and the token.
_TI46 = re.compile(r"([0-9a-z]{2})([fm][1-8])s([e1-8])t(\d)")
# A hash of the speaker, and a count. The folder is the word.
_SPEECH_COMMANDS = re.compile(r"([^_]+)_nohash_\d+")
_LEADING_WORD = re.compile(r"\d+|[^\W\d_]+")
_SUBSET = re.compile(r"(?i)train(ing)?|(test)(ing)?|val(id|idation)?|dev")
_MOST_NUMERALS = 11  # zero to ten may be words; a longer count numbers the takes
_COLUMN = re.compile(
    r"(?i)(?P<file>path|file[ _]?name|file|recording)|(?P<label>label|class|digit|word)"
    r"|(?P<speaker>speaker)|(?P<take>take)"
)


@dataclass(frozen=True)
class Clip:
    """One recording, with what is known about it."""

    path: Path
    label: str
    speaker: str | None = None
    held_out: bool | None = None  # whether its corpus counts it as a test clip
    take: int | None = None


class RecurringNames(InputError):
    """Every folder holds the same file names, so either could be the labels."""


def with_test_takes(clips: list[Clip], tested: Collection[int] = ()) -> list[Clip]:
    """Where only takes tell which clips are tested: FSDD's own, or else the first tenth."""
    if not tested and all(_FSDD_SPEAKER.fullmatch(str(clip.speaker)) for clip in clips):
        tested = FSDD_TEST_TAKES
    takes = sorted({clip.take for clip in clips if clip.take is not None})
    tested = tested or takes[: math.ceil(_TESTED_TAKES * len(takes))]
    return [c if c.take is None else replace(c, held_out=c.take in tested) for c in clips]


def label_clips(root: Path, paths: list[Path], source: str) -> tuple[list[Clip], str]:
    """The clips under ``root``, and in words where their labels came from.

    ``source`` is names, folders, or auto for whichever of the two the rules give.
    """
    named = {path: clip for path in paths if (clip := _from_name(path))}
    folders = {
        path: [name for name in path.relative_to(root).parts[:-1] if not _SUBSET.fullmatch(name)]
        for path in paths
    }
    if source == "auto":
        source = _evident_source(root, named, folders)
    homes = {path.parent.parent for path in paths}
    testing_lists = {home: _testing_list(home) for home in homes}
    clips = []
    for path in paths:
        clip = named.get(path)
        if source == "folders":
            if path.parent == root:
                raise InputError(
                    f"{path} lies outside the folders of the classes, and has no label"
                )
            hashed = _SPEECH_COMMANDS.fullmatch(path.stem.lower())
            clip = clip or Clip(path, "", hashed[1] if hashed else None)
            clip = replace(clip, label=path.parent.name)
        elif not named and folders[path] and (word := _LEADING_WORD.match(path.stem.lower())):
            clip = Clip(path, _plain_number(word[0]), folders[path][-1].lower())  # anna/7b.wav
        if clip is None:
            raise InputError(
                f"{path} is not named label_speaker_take (as 7_theo_12.wav) or as in TI46; "
                "rename it, use a folder for each class, or add a manifest.csv"
            )
        # What the corpus says of its test clips goes before their takes.
        if listed := testing_lists[path.parent.parent]:
            held_out = (path.parent.name.casefold(), path.stem.casefold()) in listed
            clip = replace(clip, held_out=held_out, take=None)
        elif subsets := list(filter(None, map(_SUBSET.fullmatch, path.relative_to(root).parts))):
            clip = replace(clip, held_out=any(subset[2] for subset in subsets), take=None)
        clips.append(clip)
    return clips, "folder names" if source == "folders" else "file names"


def _evident_source(root: Path, named: dict[Path, Clip], folders: dict[Path, list[str]]) -> str:
    homes = {path: "".join(names[-1:]).lower() for path, names in folders.items()}
    if len(set(homes.values())) == 1:
        return "names"
    labels = {clip.label for clip in named.values()}
    # With most files named by rule, one that is not is a slip, and no reason to trust folders.
    if 2 * len(named) <= len(homes) or len(labels) == 1:
        if len({"/".join(names[:-1]).lower() for names in folders.values()}) > 1:
            raise InputError(
                f"{root} has folders within folders, and either could be the classes; "
                "--labels folders takes the innermost, and a manifest.csv can say anything else"
            )
        if not named and _names_recur(homes):
            raise RecurringNames(
                f"in {root} the same file names recur in each folder, so the folders may be "
                "speakers; choose with --labels folders, or with --labels names, which takes "
                "the word or number that a name begins with"
            )
        return "folders"
    if all(clip.label == homes[path] for path, clip in named.items()):
        return "folders"
    digits = max(map(len, labels)) <= len("10")  # or letters, or TI46's codes
    pairs = {(clip.label, homes[path]) for path, clip in named.items()}
    speakers = all(clip.speaker == homes[path] for path, clip in named.items())
    batches = len(pairs) > 2 * len(set(homes.values()))
    if digits and (speakers or batches or len(pairs) == len(labels)):
        return "names"
    raise InputError(
        f"in {root} both the file names and the folders could be the labels, and they disagree; "
        "choose with --labels names or --labels folders"
    )


def _names_recur(homes: dict[Path, str]) -> bool:
    """Whether most names stand in every folder, and are more than a running number."""
    places = {(path.stem.lower(), home) for path, home in homes.items()}
    counts = Counter(name for name, _ in places if not _SPEECH_COMMANDS.fullmatch(name))
    numbered = len({re.sub(r"\d+", "", name, count=1) for name in counts}) == 1
    if numbered and len(counts) > _MOST_NUMERALS:
        return False
    return list(counts.values()).count(len(set(homes.values()))) > max(1, len(counts) / 2)


def _from_name(path: Path) -> Clip | None:
    name = path.stem.lower()
    if match := _LABEL_SPEAKER_TAKE.fullmatch(name):
        return Clip(path, _plain_number(match[1]), match[2], take=int(match[3]))
    if match := _TI46.fullmatch(name):
        return Clip(path, match[1].removeprefix("0"), match[2], held_out=match[3] != "e")
    return None


def _plain_number(label: str) -> str:
    return str(int(label)) if label.isdecimal() else label


def _testing_list(home: Path) -> set[tuple[str, str]]:
    """The (folder, name) of each test clip, where a corpus lists them as Speech Commands does."""
    path = home / "testing_list.txt"
    lines = _lines(path) if path.is_file() else []
    entries = [PureWindowsPath(line.strip().casefold()) for line in lines]
    return {(entry.parent.name, entry.stem) for entry in entries}


def read_manifest(path: Path, max_clips: int) -> list[Clip]:
    """The clips that a table lists, in columns file and label, and if known speaker and take.

    Files are relative to the manifest.
    """
    try:
        rows = list(islice(_rows(path), max_clips + 1))
    except csv.Error as error:
        raise InputError(f"{path} cannot be read as a manifest: {error}") from None
    if not 0 < len(rows) <= max_clips:
        raise InputError(f"{path} must list at least one recording, and at most {max_clips:,}")
    return sorted((_listed_clip(path, *row) for row in rows), key=lambda clip: clip.path)


def _listed_clip(manifest: Path, place: str, row: dict[str, str]) -> Clip:
    for column, cell in row.items():
        if not cell:
            raise InputError(f"{place}: the {column} is missing")
        if "\N{REPLACEMENT CHARACTER}" in cell:
            raise InputError(f"{place}: this is not UTF-8; save the file as CSV UTF-8")
    recording = manifest.parent / PureWindowsPath(row["file"]).as_posix()
    if not recording.is_file():
        raise InputError(f"{place}: {recording} does not exist")
    take = re.fullmatch(r"(\d{1,9})([.,]0*)?", row.get("take", ""))  # pandas writes 3.0
    if "take" in row and not take:
        raise InputError(f"{place}: the take {row['take']!r} is not a whole number")
    speaker = row.get("speaker", "").casefold() or None
    return Clip(recording, row["label"], speaker, take=int(take[1]) if take else None)


def _lines(path: Path) -> list[str]:
    from mesoq.reservoir.series.text import open_text  # pandas is slow to import

    if path.stat().st_size > MAX_MANIFEST_BYTES:
        raise InputError(f"{path} is too large; the limit is {MAX_MANIFEST_BYTES:,} bytes")
    try:
        with open_text(path) as file:
            return file.readlines()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error}") from None


def _rows(path: Path) -> Iterator[tuple[str, dict[str, str]]]:
    """The header is the first line that some delimiter splits into a file and a label column."""
    lines = _lines(path)
    for delimiter in ",;\t|":
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        for names in islice(reader, 100):
            found = [_COLUMN.fullmatch(name.strip()) for name in names]
            roles = [match and match.lastgroup for match in found]
            if "file" in roles and "label" in roles:
                for cells in reader:
                    place = f"{path}, line {reader.line_num}"
                    cells = [cell.strip() for cell in cells] + [""] * len(names)
                    if any(cells[len(names) :]):
                        raise InputError(f"{place}: more fields than the header has")
                    if any(cells) and not cells[0].startswith("# "):
                        yield place, {role: cells[roles.index(role)] for role in roles if role}
                return
    raise InputError(f"{path} needs a header with the columns file and label")
