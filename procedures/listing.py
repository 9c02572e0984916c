"""The runs in a folder as rows of text: one row for each, or chosen ones side by side."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from mesoq.errors import InputError
from mesoq.procedures import scores
from mesoq.procedures.folder import RESULT, is_going, read_result

Rows = list[list[str]]
HEADER = ["run", "started", "procedure", "sample", "status", "score", "no device"]
_DEEPEST = 3  # folders below the one named


def run_folders(root: Path, depth: int = _DEEPEST) -> Iterator[Path]:
    """The run folders at or below ``root``. The parts of one run are not listed."""
    if (root / RESULT).exists():
        yield root
    elif depth:
        for folder in sorted(root.glob("[!.]*/")):
            yield from run_folders(folder, depth - 1)


def list_runs(root: Path) -> tuple[Rows, list[str]]:
    """A row for each run, oldest first, and a line for each folder that cannot be read."""
    rows, unread = [], []
    for folder in run_folders(root):
        try:
            result = read_result(folder)
        except InputError as error:
            unread.append(str(error))
            continue
        name = folder.resolve().name if folder == root else folder.relative_to(root).as_posix()
        key = scores.headline(result["metrics"])
        score = control = ""
        if key:
            how = scores.how_obtained(result["details"])
            score = f"{scores.label(key)}: {_in_short(result['metrics'][key], key)}"
            score += f" ({how})" if how else ""
        if key and "no_device" in result["controls"]:
            control = _in_short(result["controls"]["no_device"].get(key), key)
        rows.append([name, *_identity(folder, result).values(), score, control])
    return sorted(rows, key=lambda row: row[1]), unread


def side_by_side(folders: Sequence[Path]) -> tuple[Rows, list[str]]:
    """A column for each run: what it is, the options that differ, and its scores and controls."""
    results, unread = {}, []
    for folder in folders:
        try:
            results[folder] = read_result(folder)
        except InputError as error:
            unread.append(str(error))
    options = _aligned([_options(result) for result in results.values()])
    rows = [
        ["", *map(str, results)],
        *_aligned([_identity(*pair) for pair in results.items()]),
        *(row for row in options if len(set(row[1:])) > 1),
        *_aligned([_scores(result) for result in results.values()]),
    ]
    return rows if results else [], unread


def _in_short(value: Any, key: str) -> str:
    """A score, or for a run along an axis its first and its last."""
    ends = [*value[:1], *value[1:][-1:]] if isinstance(value, list) else [value]
    return " to ".join(scores.shown(end, key) for end in ends)


def _aligned(columns: Sequence[Mapping[str, str]]) -> Rows:
    keys = dict.fromkeys(key for column in columns for key in column)
    return [[key, *(column.get(key, "") for column in columns)] for key in keys]


def _identity(folder: Path, result: Mapping[str, Any]) -> dict[str, str]:
    status = result["status"]
    return {
        "started": result["started"][:16].replace("T", " "),
        "procedure": result["procedure"],
        "sample": str((result.get("backend") or {}).get("sample", "")),
        "status": "killed" if status == "running" and not is_going(folder) else status,
    }


def _options(result: Mapping[str, Any]) -> dict[str, str]:
    return {scores.flag_of(key): str(own) for key, own in result["parameters"].items()}


def _scores(result: Mapping[str, Any]) -> dict[str, str]:
    rows = {}
    if how := scores.how_obtained(result["details"]):
        rows["scores are"] = how
    for key, value in result["metrics"].items():
        rows[scores.label(key)] = scores.shown(value, key)
        if key == scores.headline(result["metrics"]):
            for name, control in result["controls"].items():
                rows[f"  {scores.label(key)} of {name}"] = scores.shown(control.get(key), key)
    return rows
