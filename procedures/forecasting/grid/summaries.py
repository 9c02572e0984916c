"""From one row for each run to a grid's tables, figures and plain words."""

from typing import Any

import pandas as pd

from mesoq.procedures.forecasting.grid.comparisons import CONTROLS, DIVERGENCE, comparisons
from mesoq.procedures.outcome import Figure, Outcome, Table

_MOST_DRAWN = 24  # series times depths


def scores(runs: Any, column: str = "test_mse") -> dict[str, float | int]:
    """Medians and means, with diverged runs at their last finite value and without them.

    The spread is that of each seed's median, and has no standard deviation with one seed.
    """
    by_seed = runs.groupby("seed")[column].median()
    epochs = DIVERGENCE.get(column)
    completed = runs.loc[runs[epochs].isna(), column] if epochs else runs[column]
    return {
        "runs": len(runs),
        "diverged": len(runs) - len(completed),
        "test_mse": runs[column].median(),
        "test_mse_without_diverged": completed.median(),
        "mean_test_mse": runs[column].mean(),
        "mean_test_mse_without_diverged": completed.mean(),
        "best_seed_test_mse": by_seed.min(),
        "worst_seed_test_mse": by_seed.max(),
        "seed_deviation_test_mse": by_seed.std(),
    }


def _covers(runs: Any, control: str) -> bool:
    """Only some runs learn changes, and a median over those would not compare with the others."""
    return control != "linear_changes" or bool(runs[control].notna().all())


def _over_seeds(runs: Any) -> Table:
    settings = runs.groupby(["series", "cell", "variant", "qubits", "layers", "window"], sort=False)
    table = settings[list(runs.filter(DIVERGENCE))].agg(["median", "min", "max", "std"])
    table.columns = table.columns.map("_".join)
    caption = "Each setting's test MSE over its seeds, beside that of the trained controls."
    return Table("seeds", caption, table.reset_index().to_dict("list"))


def grid_outcome(runs: Any) -> Outcome:
    """The outcome of a grid, from the DataFrame that `GridRuns.table` returns."""
    controls = [name for name in CONTROLS if name in runs]
    by_variant = pd.DataFrame(
        {"series": series, "variant": variant}
        | scores(part)
        | {name: part[name].median() for name in controls if _covers(part, name)}
        for (series, variant), part in runs.groupby(["series", "variant"], sort=False)
    )
    metrics, several_seeds = scores(runs), runs["seed"].nunique() > 1
    wins = ", ".join(
        f"{name} in {(runs['test_mse'] < runs[name]).sum():,} of {runs[name].count():,}"
        for name in controls
    )
    summary = [
        f"{len(runs):,} runs, of which {metrics['diverged']:,} diverged. The QFWP beats {wins}."
    ]
    for row in by_variant.head(_MOST_DRAWN).to_dict("records"):
        line = "{series}, {variant}: median test MSE {test_mse:.3g}"
        if row["diverged"]:
            line += " ({test_mse_without_diverged:.3g} without {diverged} diverged)"
        if several_seeds:
            line += ", over seeds from {best_seed_test_mse:.3g} to {worst_seed_test_mse:.3g}"
        others = [f"{name} {row[name]:.3g}" for name in controls if pd.notna(row.get(name))]
        summary.append("; ".join([line.format(**row), *others]))
    groups = list(runs.groupby(["series", "layers"], sort=False))
    figures: list[Figure] = []
    for number, ((series, layers), part) in enumerate(groups[:_MOST_DRAWN], 1):
        suffix = f"-{number}" if len(groups) > 1 else ""
        figures += comparisons(part, f"{series}, {layers} layers", suffix)
    if len(groups) > _MOST_DRAWN:
        summary.append(f"The figures show the first {_MOST_DRAWN} series; runs.csv holds them all.")
    caption = "By variant: medians, unless named. A diverged run counts at its last finite value."
    return Outcome(
        summary=summary,
        metrics=metrics,
        controls={name: scores(runs, name) for name in controls if _covers(runs, name)},
        details={"variants": by_variant.to_dict("records")},
        figures=figures,
        tables=[
            Table("variants", caption, by_variant.to_dict("list")),
            Table("runs", "Each run. Controls give their test MSE.", runs.to_dict("list")),
            *([_over_seeds(runs)] if several_seeds else []),
        ],
        subject="QFWP",
    )
