"""``mesoq runs``: list the runs in a folder, set some side by side, or compare two groups."""

from collections.abc import Mapping
from pathlib import Path

import click

from mesoq.errors import InputError
from mesoq.procedures.folder import Result
from mesoq.procedures.groups import compare_groups, group_of, repeats, task_of
from mesoq.procedures.listing import Rows, abreast, listed, read_runs, run_folders


@click.command("runs")
@click.argument("folders", metavar="[DIR]...", nargs=-1, type=click.Path(path_type=Path))
@click.option(
    "--compare",
    nargs=2,
    metavar="GROUP GROUP",
    help="Test two groups of the listed runs against each other: SAMPLE, or SAMPLE/COOLDOWN.",
)
def command(folders: tuple[Path, ...], compare: tuple[str, str] | None) -> None:
    """List the runs in a folder (by default, runs) by their sample and cooldown.

    Name two or more run folders to set them side by side. Two folders of runs, or two runs with
    --seeds, are also tested against each other.
    """
    for folder in folders:
        if not folder.is_dir():
            raise InputError(f"there is no folder {folder}")
    roots = folders or (Path("runs"),)
    results, unread = read_runs(run for root in roots for run in run_folders(root))
    if compare:
        lines = compare_groups({name: _in_group(name, results) for name in _two(compare)})
    elif not results:
        lines = [] if unread else [f"There are no runs in {', '.join(map(str, roots))}."]
    elif len(roots) == 1:
        lines = _in_columns(listed(results, roots[0]))
        repeated = [runs for runs in repeats(results.values()) if len(runs.values) > 1]
        lines += [f"{group_of(runs.first)}, {runs}" for runs in repeated]
    else:
        lines = _in_columns(abreast(results)) + _between(roots, results)
    for line in [*lines, *(f"Skipped: {cause}" for cause in unread)]:
        click.echo(_printable(line))


def _two(names: tuple[str, ...]) -> tuple[str, ...]:
    if names[0] == names[1]:
        raise InputError(f"{names[0]} is named twice; compare it with another group")
    return names


def _in_group(name: str, results: Mapping[Path, Result]) -> list[Result]:
    groups = [(group_of(result), result) for result in results.values()]
    if chosen := [run for group, run in groups if name in (group, group.rpartition("/")[0])]:
        return chosen
    known = ", ".join(sorted(dict(groups))) or "none"
    raise InputError(_printable(f"there is no group {name!r}; the runs have {known}"))


def _between(roots: tuple[Path, ...], results: Mapping[Path, Result]) -> list[str]:
    """A test where two groups were named, and else a word if the runs cannot be compared."""
    single = [run for run in roots if run in results and "per_seed" not in results[run]["details"]]
    if len(roots) == 2 and len(single) < 2:
        groups = {
            name: [results[run] for run in results if run.is_relative_to(name)]
            for name in _two(tuple(map(str, roots)))
        }
        return compare_groups(groups)
    if len({task_of(result) for result in results.values()}) > 1:
        return ["These are runs of different tasks, so their scores cannot be compared."]
    return []


def _in_columns(rows: Rows) -> list[str]:
    cells = [[*map(_printable, row)] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def _printable(text: str) -> str:
    """A terminal would obey the control characters in a name."""
    return "".join(sign if sign.isprintable() else ascii(sign)[1:-1] for sign in text)
