"""The QFWP paper's study, redone for ``mesoq reproduce``, beside what was published."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import pandas as pd

from mesoq.procedures.context import Run
from mesoq.procedures.forecasting.grid.procedure import Grid
from mesoq.procedures.forecasting.grid.runs import GridRuns
from mesoq.procedures.forecasting.grid.summaries import grid_outcome
from mesoq.procedures.outcome import Outcome, Table
from mesoq.procedures.papers import published
from mesoq.procedures.papers.qfwp_figures import convergence, published_maps, runs_of, trajectories
from mesoq.simulators.circuit import ExactEngine

_AGREES = 3  # the factor within which two medians agree; rounding alone can move one as far
_DIVERGED = "diverged_at_epoch"
_QUICK = "2 sizes, 2 windows and 3 epochs, which is too little to compare with the paper"
_MILAN = (
    "Figure 8 needs Milan's SMS files, which are not shipped. With them: mesoq run grid --data DIR "
    "--cells A-B --recipe paper --layers 2 --batch 16 --variant standard,new,old,full "
    "--qubits 4,6,8,10,12,14 --window 4,8,16,32,64"
)


def plan(quick: bool) -> str:
    """The study in one line."""
    if quick:
        return f"QFWP paper, cut down to {_QUICK}"
    return "QFWP paper: its 288 runs and a digital control for each, on the built-in engine"


def paper_study(quick: bool) -> GridRuns:
    """The paper's 288 runs, or a few short ones."""
    grid = Grid(
        recipe="paper",
        seed=published.SEED,
        epochs=3 if quick else 100,
        data=published.SERIES,
        variant=list(published.TABLE),
        qubits=(4, 10) if quick else published.QUBITS,
        window=(4, 32) if quick else published.WINDOWS,
        bounded_window=(32,) if quick else published.LONG_WINDOWS,
    )
    return grid.runs(ExactEngine())


def reproduce(run: Run, quick: bool, outcome: Outcome) -> Outcome:
    """Carry out the study, and add its tables and figures beside the published ones."""
    study = paper_study(quick)
    runs = study.carry_out(run, workers=1 if quick else 0)
    ours = grid_outcome(runs)
    table = _table_one(runs, quick)
    figures = [
        trajectories(study),
        convergence(study),
        *published_maps(runs),
        *(figure for figure in ours.figures if not figure.name.startswith("mse")),
    ]
    tables = [
        Table(
            "table-1",
            "Table 1: final test MSE at windows 32 and 64. A diverged run counts at its last "
            "finite value; the controls are medians.",
            table.to_dict("list"),
        ),
        Table(
            "counts",
            "Runs that complete and beat standard, as Figure 5 counts them.",
            _counts(runs),
        ),
        *ours.tables,
    ]
    return replace(outcome, engine=asdict(study.engine.describe())).extended(
        summary=[plan(quick) + ".", *([] if quick else _verdicts(runs, table)), _MILAN],
        details={"qfwp": {"table_1": table.to_dict("records")}},
        figures=[replace(figure, name=f"qfwp-{figure.name}") for figure in figures],
        tables=[replace(table, name=f"qfwp-{table.name}") for table in tables],
    )


def _table_one(runs: Any, quick: bool) -> Any:
    rows = []
    long = runs[runs["window"].isin(published.LONG_WINDOWS)]
    for (series, variant), part in long.groupby(["series", "variant"], sort=False):
        mean, median = published.TABLE[variant][published.SERIES.index(series)]
        ratio = part["test_mse"].median() / median
        factor = max(ratio, 1 / ratio)
        verdict = f"{factor:.1f} times {'higher' if ratio > 1 else 'lower'}"
        if factor <= _AGREES:
            verdict = "agrees"
        rows.append(
            {
                "series": series,
                "variant": variant,
                "published median": median,
                "our median": part["test_mse"].median(),
                "verdict": "cut down" if quick else verdict,
                "published mean": mean,
                "our mean": part["test_mse"].mean(),
                "published diverged": runs_of(published.RUNS, series, variant)[_DIVERGED].count(),
                "our diverged": part[_DIVERGED].count(),
            }
            | part[["digital", "linear", "persistence"]].median().to_dict()
        )
    return pd.DataFrame(rows)


def _counts(runs: Any) -> Any:
    rows = []
    for series, stated in zip(published.SERIES, published.WINS, strict=True):
        kept = runs[(runs["series"] == series) & runs[_DIVERGED].isna()]
        mse = kept.pivot(index=["qubits", "window"], columns="variant", values="test_mse")
        mse = mse.reindex(columns=["standard", *stated]).dropna()
        for variant, theirs in stated.items():
            ours = f"{(mse[variant] < mse['standard']).sum()} of {len(mse)}"
            rows.append({"series": series, "variant": variant, "published": theirs, "ours": ours})
    return pd.DataFrame(rows).to_dict("list")


def _verdicts(runs: Any, table: Any) -> Sequence[str]:
    differing = table[table["verdict"] != "agrees"]
    bounded = runs["variant"].str.startswith("bounded")
    diverged = runs[_DIVERGED].notna()
    return [
        f"{len(table) - len(differing)} of Table 1's {len(table)} medians agree within a factor of "
        "three."
        + "".join(f" On {r.series}, {r.variant} is {r.verdict}." for r in differing.itertuples()),
        f"{(diverged & ~bounded).sum()} unbounded and {(diverged & bounded).sum()} bounded runs "
        f"diverged; the paper has {published.RUNS[_DIVERGED].count()} and 0.",
        f"A linear autoregression beats the QFWP in {(runs['linear'] < runs['test_mse']).sum()} of "
        f"{len(runs)} runs, and the digital control does in "
        f"{(runs['digital'] < runs['test_mse']).sum()}. The paper has neither control.",
    ]
