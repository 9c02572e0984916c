"""A forecast beside its controls: scores, paired tests, intervals, and what they mean in words."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from mesoq.procedures.forecasting.figures import horizon_figure, trajectory_figure
from mesoq.procedures.outcome import Outcome
from mesoq.reservoir.comparison import Comparison, compare_losses, time_blocks
from mesoq.reservoir.temporal.forecaster import VALID_ERROR, Forecasts, valid_steps
from mesoq.reservoir.temporal.framing import Framing
from mesoq.reservoir.temporal.intervals import Intervals
from mesoq.reservoir.temporal.windowed import WindowedSeries
from mesoq.typing import Floats

_FEW_BLOCKS = 5  # with fewer, the paired test misses even a large gain
_WELL_OUTSIDE = 1.1  # on the model's scale, which ends at 1
_MANY_OUTSIDE = 0.05  # of the test values; a stationary series has far fewer
_SIMPLEST = ("mean", "persistence")
_NAMES = {
    "mean": "the training mean",
    "linear": "the linear autoregression",
    "linear_changes": "the autoregression of the changes",
    "digital": "the digital control",
}


def forecast_outcome(
    forecasts: Forecasts, framing: Framing, intervals: Intervals | None = None
) -> Outcome:
    """The scores of a model with this framing, and its paired tests at the horizon."""
    data, starts, subject = forecasts.data, forecasts.starts, forecasts.subject
    horizon, losses = forecasts.horizon, forecasts.losses
    scores = {name: one_step_scores(data, errors) for name, errors in forecasts.one_step.items()}
    summary = [f"Test MSE on the scaled series: {_listed(scores, 'test_mse')}."]

    def reach(places: Any, steps: int) -> Any:
        return intervals and intervals.reach(data.values, places, steps, data.source.starts)

    figures = [trajectory_figure(forecasts, reach(data.test, 1))]
    reach_ahead = reach(starts, horizon)
    if horizon > 1:
        for name, score in scores.items():
            score["horizon_nrmse"] = float(losses[name][:, -1].mean() ** 0.5)
            score["valid_steps"] = valid_steps(losses[name])
            if data.source.lyapunov_steps:
                score["valid_lyapunov_times"] = score["valid_steps"] / data.source.lyapunov_steps
        summary += [
            f"NRMSE {horizon:,} steps ahead, in closed loop from {len(starts):,} starts: "
            f"{_listed(scores, 'horizon_nrmse')}.",
            _valid_time(scores[subject], horizon),
        ]
        figures.append(horizon_figure(forecasts, reach_ahead))
    metrics = scores.pop(subject)

    # Starts that lie far apart share less of their errors.
    span = int(np.ceil(horizon / max(np.ptp(starts) / len(starts), 1)))
    ours = losses[subject][:, -1]
    gains = {name: compare_losses(ours, losses[name][:, -1], True, span) for name in scores}
    skill = all(gains[name].better for name in _SIMPLEST)
    summary += _claims(subject, gains, skill, horizon, time_blocks(len(ours), span).max() + 1)
    cover = None
    if intervals:
        cover = np.mean(abs(forecasts.looped[subject]) * data.scale.half_range <= reach_ahead)
        summary.append(f"The 90% intervals, from a backtest, hold {cover:.0%} of the test values.")
    details = {
        "series": data.source.name,
        "quantity": data.source.quantity,
        "columns": data.source.columns,
        "step_seconds": data.source.step_seconds,
        "stretches": len(data.source.starts),
        "gaps": data.source.gaps,
        "first_test_step": data.split,
        "scale": {"low": data.scale.low, "high": data.scale.high},
        "learnt": framing.learnt,
        "autoregression_order": data.highest_order,
        "horizon": horizon,
        "skill": skill,
        "beats": [name for name, gain in gains.items() if gain.better],
        "gains": {name: vars(gain) for name, gain in gains.items()},
        "interval_cover": cover,
    }
    summary += [*_caveats(data, framing, subject), *data.source.notes]
    return Outcome(summary, metrics, scores, details, figures, subject=subject)


@np.errstate(over="ignore", invalid="ignore")
def one_step_scores(data: WindowedSeries, errors: Floats) -> dict[str, float]:
    """Of test errors, as means over the columns. Only the RMSE is in the series' units."""
    mse = np.mean(errors**2, axis=0)
    nmse = np.mean(mse / data.variance)
    return {
        "test_mse": mse.mean(),
        "test_nmse": nmse,
        "test_rmse": np.mean(np.sqrt(mse) * data.scale.half_range),
        "horizon_nrmse": np.sqrt(nmse),
        "points": data.end,
    }


def _listed(scores: Mapping[str, Mapping[str, float]], key: str) -> str:
    return "; ".join(
        f"{name} {score[key]:.3g}" if np.isfinite(score[key]) else f"{name} not finite"
        for name, score in scores.items()
    )


def _valid_time(score: Mapping[str, float], horizon: int) -> str:
    steps, times = score["valid_steps"], score.get("valid_lyapunov_times")
    lasting = f"all {horizon:,} steps" if steps == horizon else f"{steps:g} steps"
    if times:
        lasting += f", or {times:.2g} Lyapunov times"
    return f"In the median, the error stays under {VALID_ERROR} standard deviations for {lasting}."


def _claims(
    subject: str, gains: Mapping[str, Comparison], skill: bool, horizon: int, blocks: int
) -> list[str]:
    """What the paired tests, over so many independent ``blocks`` of time, allow one to say."""

    def named(test: Callable[[str], bool]) -> list[str]:
        return [_NAMES.get(name, name) for name in gains if test(name)]

    when = f" at {horizon:,} steps" if horizon > 1 else ""
    promising = all(gains[name].gain > 0 for name in _SIMPLEST)
    if blocks < 2 or (blocks < _FEW_BLOCKS and promising and not skill):
        return [f"The test part is too short to show skill{when}; give a longer series."]
    if not skill:
        simplest = named(lambda name: name in _SIMPLEST and not gains[name].better)
        return [
            f"The forecast has no skill{when}: by a paired test, the {subject} does no better "
            f"than {' or '.join(simplest)}."
        ]
    beaten = named(lambda name: gains[name].better)
    lines = [f"By a paired test{when}, the {subject} beats {', '.join(beaten)}."]
    if others := named(lambda name: not gains[name].better):
        lines.append(f"Here the {subject} does no better than {', or '.join(others)}.")
    return lines


def _caveats(data: WindowedSeries, framing: Framing, subject: str) -> list[str]:
    lines = []
    if framing.linear:
        lines.append(
            f"The {subject} adds a correction to a linear autoregression, and so do the controls "
            "that are trained like it."
        )
    examples = data.examples(framing)
    outside = np.mean(abs(examples.inputs[examples.test]) > _WELL_OUTSIDE)
    if outside > _MANY_OUTSIDE:
        hint = "" if framing.scale.changes else " Try --learn changes."
        lines.append(
            f"{outside:.0%} of the test {framing.scale.noun} lie well outside the range seen in "
            f"training, where a bounded model cannot follow.{hint}"
        )
    return lines
