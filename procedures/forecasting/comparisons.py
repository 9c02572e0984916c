"""The paper's comparisons between variants, for the runs of one series at one depth."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from mesoq.procedures.forecasting.heat import Panel, heat_figure
from mesoq.procedures.outcome import Figure

_PLACE = ["qubits", "window"]
_MARKS = " A diverged run is marked with its epoch, and counts at its last finite value."


def improvement(reference: Any, other: Any) -> Any:
    return (reference - other) / (reference + 1e-12)


def comparisons(runs: Any, title: str, suffix: str) -> Iterator[Figure]:
    """Each figure that these variants allow. Several cells or seeds give their median."""
    each = {str(name): part for name, part in runs.groupby("variant", sort=False)}
    mse = {name: part.groupby(_PLACE)["test_mse"].median() for name, part in each.items()}

    def panel(heading: str, kind: Any, values: Any, *variants: str) -> Panel:
        values = values.dropna() if values.notna().any() else values
        marks = _marks(pd.concat([each[name] for name in variants]))
        return Panel(heading, kind, values, marks.reindex(values.index, fill_value=""))

    panels = [Panel(name, "mse", mse[name], _marks(each[name])) for name in mse]
    if "digital" in runs:
        first = next((name for name in ("bounded-old", "old") if name in each), panels[0].title)
        twins = each[first].assign(diverged_at_epoch=each[first]["digital_diverged_at_epoch"])
        values = twins.groupby(_PLACE)["digital"].median()
        panels.append(Panel(f"control: digital {first}", "mse", values, _marks(twins)))
    yield heat_figure(
        f"mse{suffix}", f"{title}: final test MSE.{_MARKS}", panels, 4 if len(panels) > 6 else 3
    )

    if "standard" in mse and len(mse) > 1:
        gains = {
            name: improvement(mse["standard"], mse[name]) for name in mse if name != "standard"
        }
        panels = [panel(name, "relative", gain, name, "standard") for name, gain in gains.items()]
        caption = f"{title}: relative improvement, (standard - variant) / standard.{_MARKS}"
        yield heat_figure(f"improvement{suffix}", caption, panels)
        panels = []
        for old, full in (("old", "full"), ("bounded-old", "bounded-full")):
            if {old, "new"} <= gains.keys():
                strength = gains[old] - gains["new"]
                panels.append(panel(f"strength of {old}", "relative", strength, old, "new"))
            if {old, "new", full} <= gains.keys():
                synergy = gains[full] - pd.concat([gains[old], gains["new"]], axis=1).max(axis=1)
                panels.append(panel(f"synergy of {full}", "relative", synergy, old, "new", full))
        if panels:
            caption = (
                f"{title}: relative strength is the improvement of old less that of new; synergy is "
                f"that of full less the better of the two.{_MARKS}"
            )
            yield heat_figure(f"synergy{suffix}", caption, panels, 2)

    panels = []
    for name in ("old", "full"):
        if {name, bounded := f"bounded-{name}"} <= mse.keys():
            loose, tight = mse[name].align(mse[bounded], join="inner")
            if len(loose):
                panels += [panel(name, "mse", loose, name), panel(bounded, "mse", tight, bounded)]
                panels.append(panel("improvement", "relative", improvement(loose, tight), name))
    if panels:
        yield heat_figure(
            f"bounded{suffix}", f"{title}: bounded against unbounded.{_MARKS}", panels
        )
    if len(runs.groupby(["cell", "seed"])) > 1:
        yield from _paired(runs, title, suffix)


def _paired(runs: Any, title: str, suffix: str) -> Iterator[Figure]:
    pairs = [*_PLACE, "cell", "seed"]
    mse = runs.set_index([*pairs, "variant"])["test_mse"].unstack("variant")
    ours = next(
        (name for name in ("full", "bounded-full", "bounded-old") if name in mse), mse.columns[-1]
    )
    own = runs[runs["variant"] == ours].set_index(pairs)
    rivals = mse.drop(columns=ours).join(own.filter(["persistence", "linear", "digital"]))
    gaps = {name: gap for name in rivals if len(gap := (mse[ours] - rivals[name]).dropna())}
    panels = [
        Panel(f"against {n}", "difference", gap.groupby(_PLACE).median()) for n, gap in gaps.items()
    ]
    panels += [
        Panel(f"against {n}", "fraction", (gap < 0).groupby(_PLACE).mean())
        for n, gap in gaps.items()
    ]
    caption = (
        f"{title}: {ours} against each rival, paired by cell and seed. Above, the median of its test "
        "MSE less the rival's; below, the share of pairs that it wins."
    )
    if panels:
        yield heat_figure(f"wins{suffix}", caption, panels, len(gaps))


def _marks(runs: Any) -> Any:
    def mark(epochs: Any) -> str:
        if epochs.count() < 2:
            return f"(ep {epochs.min():.0f})" if epochs.count() else ""
        return f"({epochs.count()}\N{MULTIPLICATION SIGN}, ep {epochs.min():.0f})"

    return runs.groupby(_PLACE)["diverged_at_epoch"].agg(mark)
