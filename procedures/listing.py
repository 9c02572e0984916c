"""The runs in a folder as rows of text: one row for each, or chosen ones side by side."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from mesoq.errors import InputError
from mesoq.procedures import scores
from mesoq.procedures.folder import RESULT, Result, is_going, read_result
from mesoq.procedures.groups import group_of

Rows = list[list[str]]
_HEADER = ["run", "started", "procedure", "sample/cooldown", "status", "score", "no device"]
_DEEPEST = 3  # folders below the one named


def run_folders(root: Path, depth: int = _DEEPEST) -> Iterator[Path]:
    """The run folders at or below ``root``. The parts of one run are not listed."""
    if (root / RESULT).exists():
        yield root
    elif depth:
        for folder in sorted(root.glob("[!.]*/")):
            yield from run_folders(folder, depth - 1)


def read_runs(folders: Iterable[Path]) -> tuple[dict[Path, Result], list[str]]:
    """Each folder's result, and a line for each folder that cannot be read."""
    results: dict[Path, Result] = {}
    unread = []
    for folder in folders:
        try:
            results[folder] = read_result(folder)
        except InputError as error:
            unread.append(str(error))
    return results, unread


def listed(results: Mapping[Path, Result], root: Path) -> Rows:
    """A header and a row for each run, by sample and cooldown, and within those oldest first."""
    rows = [_HEADER]
    in_order = sorted(results.items(), key=lambda run: (group_of(run[1]), run[1]["started"]))
    for folder, result in in_order:
        name = folder.resolve().name if folder == root else folder.relative_to(root).as_posix()
        score = control = ""
        if key := scores.headline(result["metrics"]):
            how = scores.how_obtained(result["details"])
            score = f"{scores.label(key)}: {_in_short(result['metrics'][key], key)}"
            score += f" ({how})" if how else ""
            if "no_device" in result["controls"]:
                control = _in_short(result["controls"]["no_device"].get(key), key)
        rows.append([name, *_identity(folder, result).values(), score, control])
    return rows


def abreast(results: Mapping[Path, Result]) -> Rows:
    """A column for each run: what it is, the options that differ, and its scores and controls."""
    options = _aligned([_options(result) for result in results.values()])
    return [
        ["", *map(str, results)],
        *_aligned([_identity(*pair) for pair in results.items()]),
        *(row for row in options if len(set(row[1:])) > 1),
        *_aligned([_scores(result) for result in results.values()]),
    ]


def _in_short(value: Any, key: str) -> str:
    """A score, or for a run along an axis its first and its last."""
    if isinstance(value, list) and len(value) > 1:
        return f"{scores.shown(value[0], key)} to {scores.shown(value[-1], key)}"
    return scores.shown(value, key)


def _aligned(columns: Sequence[Mapping[str, str]]) -> Rows:
    keys = dict.fromkeys(key for column in columns for key in column)
    return [[key, *(column.get(key, "") for column in columns)] for key in keys]


def _identity(folder: Path, result: Result) -> dict[str, str]:
    status = result["status"]
    return {
        "started": result["started"][:16].replace("T", " "),
        "procedure": result["procedure"],
        "sample/cooldown": group_of(result),
        "status": "killed" if status == "running" and not is_going(folder) else status,
    }


def _options(result: Result) -> dict[str, str]:
    return {scores.flag_of(key): str(value) for key, value in result["parameters"].items()}


def _scores(result: Result) -> dict[str, str]:
    rows = {}
    if how := scores.how_obtained(result["details"]):
        rows["scores are"] = how
    for key, value in result["metrics"].items():
        rows[scores.label(key)] = scores.shown(value, key)
        if key == scores.headline(result["metrics"]):
            for name, control in result["controls"].items():
                rows[f"  {scores.label(key)} of {name}"] = scores.shown(control.get(key), key)
    return rows
