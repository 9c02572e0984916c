"""The paper's comparisons between variants, for the runs of one series at one depth."""

from collections.abc import Iterator
from typing import Any

from mesoq.procedures.forecasting.grid.heat_maps import PLACE, Panel, heat_figure
from mesoq.procedures.outcome import Figure
from mesoq.reservoir.qfwp import VARIANTS

CONTROLS = ("mean", "persistence", "linear", "linear_changes", "digital", "lstm")
DIVERGENCE = {
    "test_mse": "diverged_at_epoch",
    "digital": "digital_diverged_at_epoch",
    "lstm": "lstm_diverged_at_epoch",
}
_EXACT = 1e-12  # an MSE so small that nothing improves on it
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
    variants = list(runs["variant"].unique())
    ours = next((name for name in ("full", "bounded-old") if name in variants), variants[-1])
    our_runs = runs[runs["variant"] == ours]
    every = mse_panel("", runs, by=["variant"])
    mse, marks = (part.unstack().reindex(columns=VARIANTS) for part in (every.values, every.marks))
    gain = mse.rsub(mse["standard"], axis=0).div(mse["standard"] + _EXACT, axis=0)
    panels: dict[str, list[Panel]] = {name: [] for name in _CAPTIONS}

    def add(figure: str, heading: str, values: Any, *sources: str, kind: str = "relative") -> None:
        """Only where each of the variants has a run, with a mark if any of them has one."""
        shared = marks[list(sources)].dropna()
        panels[figure].append(Panel(heading, kind, values[shared.index], shared.max(axis=1)))

    for name in variants:
        add("mse", name, mse[name], name, kind="mse")
        if name != "standard":
            add("improvement", name, gain[name], "standard", name)
    for control in runs.filter(["digital", "lstm"]):
        panels["mse"].append(mse_panel(f"control: {control}, as {ours}", our_runs, control))
    for old, full in (("old", "full"), ("bounded-old", "bounded-full")):
        add("synergy", f"strength of {old}", gain[old] - gain["new"], "standard", old, "new")
        synergy = gain[full] - gain[[old, "new"]].max(axis=1)
        add("synergy", f"synergy of {full}", synergy, "standard", old, "new", full)
    for pair in (("old", "bounded-old"), ("full", "bounded-full")):
        for name in pair:
            add("bounded", name, mse[name], *pair, kind="mse")
        loose, tight = (mse[name] for name in pair)
        add("bounded", "improvement", (loose - tight) / (loose + _EXACT), *pair)
    if len(runs.groupby(["cell", "seed"])) > 1:
        pairs = [*PLACE, "cell", "seed"]
        each = runs.pivot(index=pairs, columns="variant", values="test_mse")
        panels["wins"] += _paired(each[ours], each.drop(columns=ours))
        panels["wins-over-controls"] += _paired(
            each[ours], our_runs.set_index(pairs).filter(CONTROLS)
        )
    for name, caption in _CAPTIONS.items():
        if shown := [panel for panel in panels[name] if len(panel.values)]:
            in_pairs = name.startswith(("synergy", "wins")) or len(shown) == 4
            yield heat_figure(name + suffix, f"{title}: {caption}", shown, 2 if in_pairs else 3)


def mse_panel(title: str, runs: Any, column: str = "test_mse", by: Any = ()) -> Panel:
    """The median of a column of test MSEs, with a mark where runs diverged."""

    def mark(epochs: Any) -> str:
        several = f"{epochs.count()} of {len(epochs)}, " if len(epochs) > 1 else ""
        return f"({several}ep {epochs.min():.0f})" if epochs.count() else ""

    places = runs.groupby([*PLACE, *by])
    return Panel(title, "mse", places[column].median(), places[DIVERGENCE[column]].agg(mark))


def _paired(ours: Any, rivals: Any) -> Iterator[Panel]:
    for name in rivals:
        title = f"{ours.name} against {name}"
        gap = (ours - rivals[name]).dropna()
        yield Panel(title, "difference", gap.groupby(PLACE).median())
        yield Panel(title, "fraction", gap.lt(0).groupby(PLACE).mean())
