"""A forecast beside its controls: scores, paired tests, intervals, and what they mean in words."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from mesoq.procedures.forecasting.figures import horizon_figure, trajectory_figure
from mesoq.procedures.outcome import Outcome
from mesoq.reservoir.comparison import Comparison, compare_losses, time_blocks
from mesoq.reservoir.temporal.backtests import VALID_ERROR, ClosedLoops, Intervals, valid_steps
from mesoq.reservoir.temporal.baselines import baselines
from mesoq.reservoir.temporal.scaling import Scaled
from mesoq.typing import Floats

_FEW_BLOCKS = 5  # with fewer, the paired test misses even a large gain
_NAMES = {
    "mean": "the training mean",
    "persistence": "persistence",
    "linear": "the linear autoregression",
    "linear_changes": "the autoregression of the changes",
    "digital": "the digital control",
}


def forecast_outcome(
    data: Scaled,
    subject: str,
    predicted: Floats,
    controls: Mapping[str, Floats],
    intervals: Intervals | None = None,
    loop: ClosedLoops | None = None,
) -> Outcome:
    """From scaled forecasts of the test targets, one step ahead. The baselines are added.

    With a ``loop``, the paired tests are of its last step.
    """
    forecasts = {subject: predicted} | baselines(data) | dict(controls)
    scores = {name: data.scores(values) for name, values in forecasts.items()}
    summary = [f"Test MSE on the scaled series: {_listed(scores, 'test_mse')}."]
    reach = intervals.reach(data, data.test, 1)[:, 0] if intervals else None
    figures = [trajectory_figure(data, forecasts, reach)]
    if loop is None:
        shape, wanted = (-1, 1, data.columns), data.source.values[data.test]
        errors = {n: (data.scale.undo(own) - wanted).reshape(shape) for n, own in forecasts.items()}
        loop = ClosedLoops(data.test, errors)
    horizon = loop.errors[subject].shape[1]
    spread = np.sqrt(np.nan_to_num(data.variance, nan=1.0)) * data.scale.half_range
    with np.errstate(over="ignore"):
        losses = {name: np.mean((loop.errors[name] / spread) ** 2, axis=2) for name in forecasts}
        curves = {name: np.sqrt(own.mean(axis=0)) for name, own in losses.items()}
    reach = intervals.reach(data, loop.starts, horizon) if intervals else None
    if horizon > 1:
        for name, own in scores.items():
            own |= {"horizon_nrmse": float(curves[name][-1])} | _valid_time(data, losses[name])
        summary += _horizon_lines(scores, subject, horizon, len(loop.starts))
        figures.append(horizon_figure(data, curves, loop.starts, loop.errors[subject], reach))

    # Starts that lie far apart share less of their errors.
    span = int(np.ceil(horizon / max(np.ptp(loop.starts) / len(loop.starts), 1)))
    ours = losses.pop(subject)[:, -1]
    gains = {name: compare_losses(ours, own[:, -1], True, span) for name, own in losses.items()}
    skill = gains["mean"].better and gains["persistence"].better
    summary += _claims(subject, gains, skill, horizon, time_blocks(len(ours), span).max() + 1)
    cover = None if reach is None else float(np.mean(abs(loop.errors[subject]) <= reach))
    if cover is not None:
        summary.append(f"The 90% intervals, from a backtest, hold {cover:.0%} of the test values.")
    outcome = Outcome(
        summary=[*summary, *_caveats(data, subject), *data.source.notes],
        metrics=scores.pop(subject),
        controls=scores,
        figures=figures,
        subject=subject,
    )
    details = {
        "horizon": horizon,
        "skill": skill,
        "beats": [name for name, gain in gains.items() if gain.better],
        "gains": {name: vars(gain) for name, gain in gains.items()},
        "interval_cover": cover,
    }
    return replace(outcome, details=_series_details(data) | details)


def _listed(scores: Mapping[str, Mapping[str, float]], key: str) -> str:
    shown = {
        n: f"{own[key]:.3g}" if np.isfinite(own[key]) else "not finite" for n, own in scores.items()
    }
    return "; ".join(f"{name} {text}" for name, text in shown.items())


def _valid_time(data: Scaled, losses: Floats) -> dict[str, float]:
    steps, lyapunov = valid_steps(losses), data.source.lyapunov_steps
    return {"valid_steps": steps} | ({"valid_lyapunov_times": steps / lyapunov} if lyapunov else {})


def _horizon_lines(
    scores: Mapping[str, Mapping[str, float]], subject: str, horizon: int, starts: int
) -> list[str]:
    own = scores[subject]
    steps, times = own["valid_steps"], own.get("valid_lyapunov_times")
    lasting = f"all {horizon:,} steps" if steps == horizon else f"{steps:g} steps"
    return [
        f"NRMSE {horizon:,} steps ahead, in closed loop from {starts:,} starts: "
        f"{_listed(scores, 'horizon_nrmse')}.",
        f"In the median, the error stays under {VALID_ERROR} standard deviations for {lasting}"
        + (f", or {times:.2g} Lyapunov times." if times else "."),
    ]


def _claims(
    subject: str, gains: Mapping[str, Comparison], skill: bool, horizon: int, blocks: int
) -> list[str]:
    """What the paired tests, over so many independent ``blocks`` of time, allow one to say."""
    beaten, others = (
        [_NAMES.get(name, name) for name, gain in gains.items() if gain.better == better]
        for better in (True, False)
    )
    when = f" at {horizon:,} steps" * (horizon > 1)
    promising = min(gains["mean"].gain, gains["persistence"].gain) > 0
    if blocks < 2 or (blocks < _FEW_BLOCKS and promising and not skill):
        return [f"The test part is too short to show skill{when}; give a longer series."]
    if not skill:
        simplest = [_NAMES[name] for name in ("mean", "persistence") if not gains[name].better]
        return [
            f"The forecast has no skill{when}: by a paired test, the {subject} does no better "
            f"than {' or '.join(simplest)}."
        ]
    return [
        f"By a paired test{when}, the {subject} beats {', '.join(beaten)}.",
        *[f"Here the {subject} does no better than {', or '.join(others)}."] * bool(others),
    ]


def _caveats(data: Scaled, subject: str) -> list[str]:
    lines = []
    if data.linear_order:
        lines.append(
            f"The {subject} adds a correction to a linear autoregression, and so do the controls "
            "that are trained like it."
        )
    outside = float(np.mean(abs(data.task.series[data.task.test]) > 1.1))
    if outside > 0.05:
        lines.append(
            f"{outside:.0%} of the test {data.inputs.noun} lie well outside the range seen in "
            "training, where a bounded model cannot follow."
            + " Try --learn changes."
            * (not data.inputs.changes)
        )
    return lines


def _series_details(data: Scaled) -> dict[str, Any]:
    return {
        "series": data.source.name,
        "quantity": data.source.quantity,
        "columns": list(data.source.columns),
        "step_seconds": data.source.step_seconds,
        "stretches": len(data.source.starts),
        "gaps": list(data.source.gaps),
        "first_test_step": data.split,
        "scale": {"low": data.scale.low, "high": data.scale.high},
        "learnt": data.learnt,
        "autoregression_order": data.highest_order,
    }
