"""A table that lists recordings: the columns file and label, and if known speaker and take."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path, PureWindowsPath

from mesoq.errors import InputError
from mesoq.reservoir.series.rows import open_text
from mesoq.reservoir.speech.labels import Clip, is_test_take

MAX_BYTES = 100_000_000
_COLUMNS = {
    "file": {"file", "path", "filename", "file name", "file_name", "recording"},
    "label": {"label", "class", "digit", "word"},
    "speaker": {"speaker"},
    "take": {"take"},
}


def read_manifest(path: Path, max_clips: int) -> list[Clip]:
    """Files are relative to the manifest."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is too large for a manifest; the limit is {MAX_BYTES:,} bytes")
    try:
        with open_text(path) as file:
            rows = list(islice(_rows(path, file.readlines()), max_clips + 1))
    except (OSError, csv.Error) as error:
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
        held_out = is_test_take(int(take[1])) if "take" in row else None
        clips.append(Clip(recording, row["label"], speaker, held_out))
    return sorted(clips, key=lambda clip: clip.path)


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
