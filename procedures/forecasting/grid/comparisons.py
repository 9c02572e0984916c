"""The paper's comparisons between variants, for the runs of one series at one depth."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from mesoq.procedures.forecasting.grid.heat_maps import Panel, heat_figure
from mesoq.procedures.outcome import Figure

CONTROLS = ("mean", "persistence", "linear", "linear_changes", "digital", "lstm")
DIVERGENCE = {"test_mse": "diverged_at_epoch"} | {
    name: f"{name}_diverged_at_epoch" for name in ("digital", "lstm")
}
_PLACE = ["qubits", "window"]
_MARKS = (
    "A diverged run counts at its last finite value. Its mark is its epoch, or among several runs "
    "how many diverged."
)
_CAPTIONS = {
    "mse": f"final test MSE. {_MARKS}",
    "improvement": f"relative improvement, (standard - variant) / standard. {_MARKS}",
    "synergy": "relative strength is the improvement of old less that of new; synergy is that of "
    f"full less the better of those two. {_MARKS}",
    "bounded": f"bounded against unbounded. {_MARKS}",
    "wins": "paired by cell and seed. Left, the median difference in test MSE; right, the share "
    "of pairs that the first-named wins.",
    "wins-over-controls": "paired with each control, by cell and seed.",
}


def comparisons(runs: Any, title: str, suffix: str) -> Iterator[Figure]:
    """Each figure that these variants allow. Several cells or seeds give their median."""
    maps = {name: mse_panel(name, part) for name, part in runs.groupby("variant", sort=False)}
    ours = next((name for name in ("full", "bounded-old") if name in maps), list(maps)[-1])
    our_runs = runs[runs["variant"] == ours]
    errors = list(maps.values())
    for control in runs.filter(["digital", "lstm"]):
        errors.append(mse_panel(f"control: {control}, as {ours}", our_runs, control))
    gains = {
        name: _improvement(name, maps["standard"], maps[name])
        for name in maps
        if "standard" in maps and name != "standard"
    }
    figures = {
        "mse": (errors, 2 if len(errors) == 4 else 3),
        "improvement": (list(gains.values()), 3),
        "synergy": (list(_branches(gains)), 2),
        "bounded": (list(_bounded(maps)), 3),
    }
    if len(runs.groupby(["cell", "seed"])) > 1:
        pairs = [*_PLACE, "cell", "seed"]
        mse = runs.set_index([*pairs, "variant"])["test_mse"].unstack("variant")
        controls = our_runs.set_index(pairs).filter(CONTROLS)
        figures["wins"] = _paired(mse[ours], mse.drop(columns=ours))
        figures["wins-over-controls"] = _paired(mse[ours], controls)
    for name, (panels, columns) in figures.items():
        if shown := [panel for panel in panels if len(panel.values)]:
            yield heat_figure(name + suffix, f"{title}: {_CAPTIONS[name]}", shown, columns)


def mse_panel(title: str, runs: Any, column: str = "test_mse") -> Panel:
    """The median of a column of test MSEs, with a mark where runs diverged."""

    def mark(epochs: Any) -> str:
        several = f"{epochs.count()} of {len(epochs)}, " if len(epochs) > 1 else ""
        return f"({several}ep {epochs.min():.0f})" if epochs.count() else ""

    places = runs.groupby(_PLACE)
    return Panel(title, "mse", places[column].median(), places[DIVERGENCE[column]].agg(mark))


def _derived(title: str, values: Any, *sources: Panel) -> Panel:
    """Only where every source has a run, with the first mark that any of them has."""
    marks = pd.concat([source.marks for source in sources], axis=1, join="inner")
    first = pd.Series([max(row) for row in marks.to_numpy()], marks.index, dtype=object)
    return Panel(title, "relative", values.reindex(marks.index), first)


def _improvement(title: str, reference: Panel, other: Panel) -> Panel:
    gain = (reference.values - other.values) / (reference.values + 1e-12)
    return _derived(title, gain, reference, other)


def _branches(gains: Mapping[str, Panel]) -> Iterator[Panel]:
    for prefix in ("", "bounded-"):
        old, new, full = (gains.get(name) for name in (f"{prefix}old", "new", f"{prefix}full"))
        if old and new:
            yield _derived(f"strength of {old.title}", old.values - new.values, old, new)
        if old and new and full:
            better = pd.concat([old.values, new.values], axis=1).max(axis=1)
            yield _derived(f"synergy of {full.title}", full.values - better, old, new, full)


def _bounded(maps: Mapping[str, Panel]) -> Iterator[Panel]:
    for name in ("old", "full"):
        if (loose := maps.get(name)) and (tight := maps.get(f"bounded-{name}")):
            gain = _improvement("improvement", loose, tight)
            for panel in (loose, tight):
                shared = gain.values.index
                yield Panel(panel.title, "mse", panel.values.loc[shared], panel.marks.loc[shared])
            yield gain


def _paired(ours: Any, rivals: Any) -> tuple[list[Panel], int]:
    panels = []
    for name in rivals:
        title = f"{ours.name} against {name}"
        gap = (ours - rivals[name]).dropna()
        panels.append(Panel(title, "difference", gap.groupby(_PLACE).median()))
        panels.append(Panel(title, "fraction", gap.lt(0).groupby(_PLACE).mean()))
    return panels, 2
