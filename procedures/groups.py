"""Runs that repeat one experiment on one sample in one cooldown, and a test between two groups."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import product
from statistics import fmean, stdev
from typing import Any

from mesoq.errors import InputError
from mesoq.procedures import scores
from mesoq.procedures.folder import Result

_LEVEL = 0.05  # of a two-sided test
_FIELD_DECIMALS = 3  # of a tesla: a magnet at zero reads back a little to either side
# Options that say what is learnt and on what it is tested. The others say how.
_OF_THE_TASK = {
    "order",
    "steps",
    "split",
    "horizon",
    "column",
    "cell",
    "target",
    "inputs",
    "kind",
    "groups",
    "sequence",
}
_OF_A_CAPACITY = {"steps", "degree", "window", "encoding"}  # these set its targets
_ITEM_COUNTS = ("test_rows", "test_clips", "test_sequences")  # a task with classes has one
# A digest stands for the files, wherever they lie.
_WITHOUT_EFFECT = {"seed", "seeds", "workers", "scheduler", "data", "test"}


def group_of(result: Result) -> str:
    """A run's sample and cooldown, as ``SAMPLE/COOLDOWN``."""
    backend = result["backend"]
    return f"{backend.get('sample')}/{backend.get('cooldown')}" if backend else "no sample"


def task_of(result: Result) -> tuple[Any, ...]:
    """What two runs must have in common for their scores to be comparable."""
    used = {**result["parameters"], **result.get("chosen", {})}.items()
    defining = _OF_A_CAPACITY if result["procedure"] == "capacity" else _OF_THE_TASK
    options = sorted(f"{name}={value}" for name, value in used if name in defining and value)
    return result["procedure"], result.get("inputs_digest"), *options


@dataclass
class Repeated:
    """The scores of runs that differ in nothing but their seed."""

    first: Result
    key: str
    values: list[float]  # one for each seed

    def statistics(self) -> tuple[float, float, int]:
        """The mean, the deviation and the count.

        An accuracy moves in steps of one item, so seeds that tie show no smaller spread than that.
        """
        items = sum(self.first["metrics"].get(key, 0) for key in _ITEM_COUNTS)
        step = 1 / items if items and scores.is_share(self.key) else 0
        return fmean(self.values), max(stdev(self.values), step), len(self.values)

    def __str__(self) -> str:
        score = scores.shown(fmean(self.values), self.key)
        if len(self.values) > 1:
            score += f" ± {scores.shown(stdev(self.values), self.key)}"
        how = scores.how_obtained(self.first["details"]) or "computed"
        return (
            f"{self.first['procedure']}: {scores.label(self.key)} {score} "
            f"over {len(self.values)} seed(s), {how}."
        )


def repeats(results: Iterable[Result]) -> list[Repeated]:
    """The finished tasks among these runs, gathered by station, task, settings and conditions."""
    alike = defaultdict(list)
    for result in results:
        key = scores.headline(result["metrics"])
        runs = [result, *result["details"].get("per_seed", ())]
        if key and result["controls"] and all(type(r["metrics"].get(key)) is float for r in runs):
            alike[key, repr((result["backend"], task_of(result), _settings(result)))].append(result)
    found = []
    for (key, _), runs in alike.items():
        by_seed = defaultdict(list)  # runs with one seed share their masks, and so count once
        for result in runs:
            for run in result["details"].get("per_seed", [result]):
                by_seed[run.get("seed")].append(run["metrics"][key])
        found.append(Repeated(runs[0], key, [*map(fmean, by_seed.values())]))
    return found


def compare_groups(groups: Mapping[str, list[Result]]) -> list[str]:
    """Test two named groups of runs against each other, on each experiment that both have done."""
    gathered = {name: repeats(results) for name, results in groups.items()}
    for name, experiments in gathered.items():
        if not experiments:
            raise InputError(f"{name} has no finished run of a task with a single score")
    both = " and ".join(groups)
    pairs = [(a, b) for a, b in product(*gathered.values()) if task_of(a.first) == task_of(b.first)]
    if not pairs:
        raise InputError(
            f"{both} hold runs of different tasks, or with other data or splits, "
            "so their scores cannot be compared"
        )
    if len(pairs) > 1:
        pairs = [(a, b) for a, b in pairs if _settings(a.first) == _settings(b.first)]
    if not pairs:
        raise InputError(
            f"{both} hold several settings of a task, and none in common; "
            "name two folders with one setting each"
        )
    name, other = groups
    return [line for pair in pairs for line in _compared(name, other, *pair)]


def _settings(result: Result) -> dict[str, Any]:
    """How a task was done, and in which field, bias or temperature."""
    given = result["parameters"].items()
    settings = {scores.flag_of(name): value for name, value in given if name not in _WITHOUT_EFFECT}
    for name, axis in result["conditions"].get("start", {}).get("axes", {}).items():
        # An axis is read back with noise, so only its leading digits tell conditions apart.
        value = axis["value"] or 0
        if axis.get("unit") == "T":
            value = round(value, _FIELD_DECIMALS)
        settings[name] = f"{value:z.2g}"
    return settings


def _compared(name: str, other: str, first: Repeated, second: Repeated) -> list[str]:
    """Welch's test, since two samples need not scatter alike."""
    from scipy.stats import ttest_ind_from_stats

    lines = [f"{name}, {first}", f"{other}, {second}"]
    ours, theirs = _settings(first.first), _settings(second.first)
    if differing := [key for key in ours | theirs if ours.get(key) != theirs.get(key)]:
        lines.append(f"They also differ in {', '.join(differing)}, which may be the cause.")
    if min(len(first.values), len(second.values)) < 2:
        return [*lines, "One seed cannot tell them apart. Run each with --seeds 5."]
    test = ttest_ind_from_stats(*first.statistics(), *second.statistics(), equal_var=False)
    verdict = "is not clearly different from"
    if test.pvalue < _LEVEL:
        is_better = (test.statistic > 0) == scores.higher_is_better(first.key)
        verdict = "is better than" if is_better else "is worse than"
    return [*lines, f"On these test items, {name} {verdict} {other}: p = {test.pvalue:.2g}."]
