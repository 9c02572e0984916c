"""From one row for each run to a grid's tables, figures and plain words."""

from typing import Any

import pandas as pd

from mesoq.files import Json
from mesoq.procedures.forecasting.grid.comparisons import CONTROLS, DIVERGENCE, comparisons
from mesoq.procedures.outcome import Figure, Outcome, Table

_MOST_DRAWN = 24  # series times depths


def grid_outcome(runs: Any) -> Outcome:
    """The outcome of a grid, from the DataFrame that `GridRuns.carry_out` returns."""
    metrics = _scores(runs)
    has_seeds = runs["seed"].nunique() > 1
    wins = ", ".join(
        f"{name} in {(runs['test_mse'] < control).sum():,} of {control.count():,}"
        for name, control in runs.filter(CONTROLS).items()
    )
    summary = [
        f"{len(runs):,} runs, of which {metrics['diverged']:,} diverged. The QFWP beats {wins}."
    ]
    rows = []
    for (series, variant), part in runs.groupby(["series", "variant"], sort=False):
        row = {"series": series, "variant": variant, **_scores(part)}
        medians = part[_controls(part)].median()
        rows.append(row | medians.to_dict())
        line = "{series}, {variant}: median test MSE {test_mse:.3g}"
        if row["diverged"]:
            line += " ({test_mse_without_diverged:.3g} without {diverged} diverged)"
        if has_seeds:
            line += ", over seeds from {best_seed_test_mse:.3g} to {worst_seed_test_mse:.3g}"
        others = (f"{name} {median:.3g}" for name, median in medians.dropna().items())
        summary.append("; ".join([line.format(**row), *others]))
    del summary[1 + _MOST_DRAWN :]
    groups = list(runs.groupby(["series", "layers"], sort=False))
    figures: list[Figure] = []
    for number, ((series, layers), part) in enumerate(groups[:_MOST_DRAWN], 1):
        suffix = f"-{number}" if len(groups) > 1 else ""
        figures += comparisons(part, f"{series}, {layers} layers", suffix)
    if len(groups) > _MOST_DRAWN:
        summary.append(f"The figures show the first {_MOST_DRAWN} series; runs.csv holds them all.")
    by_variant = pd.DataFrame(rows)
    caption = "By variant: medians, unless named. A diverged run counts at its last finite value."
    tables = [
        Table("variants", caption, by_variant.to_dict("list")),
        Table("runs", "Each run. Controls give their test MSE.", runs.to_dict("list")),
    ]
    if has_seeds:
        tables.append(_over_seeds(runs))
    controls = {name: _scores(runs, name) for name in _controls(runs)}
    details = {"variants": by_variant.to_dict("records")}
    return Outcome(summary, metrics, controls, details, figures, tables, "QFWP")


def _scores(runs: Any, column: str = "test_mse") -> Json:
    """Medians and means, with diverged runs at their last finite value and without them.

    The spread is that of each seed's median, and has no standard deviation with one seed.
    """
    every = runs[column]
    by_seed = every.groupby(runs["seed"]).median()
    completed = every[runs[DIVERGENCE[column]].isna()] if column in DIVERGENCE else every
    return {
        "runs": len(runs),
        "diverged": len(runs) - len(completed),
        "test_mse": every.median(),
        "test_mse_without_diverged": completed.median(),
        "mean_test_mse": every.mean(),
        "mean_test_mse_without_diverged": completed.mean(),
        "best_seed_test_mse": by_seed.min(),
        "worst_seed_test_mse": by_seed.max(),
        "seed_deviation_test_mse": by_seed.std(),
    }


def _controls(runs: Any) -> list[str]:
    """Only some runs learn changes, and a median over those would not compare with the others."""
    present = runs.filter(CONTROLS)
    return [name for name in present if name != "linear_changes" or not present[name].hasnans]


def _over_seeds(runs: Any) -> Table:
    settings = runs.groupby(["series", "cell", "variant", "qubits", "layers", "window"], sort=False)
    table = settings[list(runs.filter(DIVERGENCE))].agg(["median", "min", "max", "std"])
    table.columns = table.columns.map("_".join)
    caption = "Each setting's test MSE over its seeds, beside that of the trained controls."
    return Table("seeds", caption, table.reset_index().to_dict("list"))
