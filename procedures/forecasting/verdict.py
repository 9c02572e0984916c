"""A forecast beside its controls: scores, paired tests, intervals, and what they mean in words."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from mesoq.procedures.forecasting.figures import horizon_figure, trajectory_figure
from mesoq.procedures.outcome import Outcome
from mesoq.reservoir.comparison import Comparison, Losses, compare, time_blocks
from mesoq.reservoir.task import outliers
from mesoq.reservoir.temporal.forecaster import VALID_ERROR, Forecasts, valid_steps
from mesoq.reservoir.temporal.framing import Framing
from mesoq.reservoir.temporal.intervals import Intervals
from mesoq.reservoir.temporal.windowed import WindowedSeries
from mesoq.typing import Integers

_FEW_BLOCKS = 5  # with fewer, the paired test misses even a large gain
_WELL_OUTSIDE = 1.1  # on the model's scale, which ends at 1
_MANY_OUTSIDE = 0.05  # of the test values; a stationary series has far fewer
_SIMPLEST = {"mean": "the training mean", "persistence": "persistence"}


def forecast_outcome(
    forecasts: Forecasts,
    framing: Framing,
    intervals: Intervals | None = None,
    with_luck: Callable[[Losses], Losses] = lambda losses: losses,
) -> Outcome:
    """The scores of a model with this framing, and its verdict at the horizon.

    ``with_luck`` adds how much the losses there owe to the masks or to the first weights.
    """
    data = forecasts.data
    starts = forecasts.starts
    subject = forecasts.subject
    horizon = forecasts.horizon
    scores = {name: _scores(forecasts, name) for name in forecasts.one_step}
    summary = [f"Test MSE on the scaled series: {_listed(scores, 'test_mse')}."]

    def reach(places: Integers, steps: int) -> Any:
        return intervals and intervals.reach(data.values, places, steps, data.source.starts)

    figures = [trajectory_figure(forecasts, reach(data.test, 1))]
    reach_ahead = reach(starts, horizon)
    if horizon > 1:
        summary += [
            f"NRMSE {horizon:,} steps ahead, in closed loop from {len(starts):,} starts: "
            f"{_listed(scores, 'horizon_nrmse')}.",
            _valid_time(scores[subject], horizon),
        ]
        figures.append(horizon_figure(forecasts, reach_ahead))

    # Starts that lie far apart share less of their errors.
    span = math.ceil(horizon / max(np.ptp(starts) / len(starts), 1))
    blocks = time_blocks(len(starts), span)
    last = Losses(starts, {name: loss[:, -1] for name, loss in forecasts.losses.items()}, blocks)
    # Skill belongs to this very model, and so owes nothing to the luck of its masks.
    on_items = compare([last])
    summary.append(_skill(subject, on_items, horizon, blocks.max() + 1))
    last = with_luck(last)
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
        "skill": all(on_items[name].better for name in _SIMPLEST),
        "gains": {name: vars(gain) for name, gain in compare([last]).items()},
        "interval_cover": cover,
    }
    summary += [*_caveats(data, framing, subject), *data.source.notes]
    return Outcome(
        summary, scores.pop(subject), scores, details, figures, subject=subject, losses=last
    )


@np.errstate(over="ignore", invalid="ignore")
def _scores(forecasts: Forecasts, name: str) -> dict[str, float]:
    """As means over the columns. Only the RMSE is in the series' units."""
    data = forecasts.data
    mse = np.mean(forecasts.one_step[name] ** 2, axis=0)
    nmse = np.mean(mse / data.variance)
    scores = {
        "test_mse": mse.mean(),
        "test_nmse": nmse,
        "test_rmse": np.mean(np.sqrt(mse) * data.scale.half_range),
        "horizon_nrmse": np.sqrt(nmse),
        "points": data.end,
    }
    if forecasts.horizon > 1:
        losses = forecasts.losses[name]
        scores["horizon_nrmse"] = np.sqrt(losses[:, -1].mean())
        scores["valid_steps"] = steps = valid_steps(losses)
        if data.source.lyapunov_steps:
            scores["valid_lyapunov_times"] = steps / data.source.lyapunov_steps
    return scores


def _listed(scores: Mapping[str, Mapping[str, float]], key: str) -> str:
    return "; ".join(
        f"{name} {score[key]:.3g}" if np.isfinite(score[key]) else f"{name} not finite"
        for name, score in scores.items()
    )


def _valid_time(score: Mapping[str, float], horizon: int) -> str:
    steps = score["valid_steps"]
    lasting = f"all {horizon:,} steps" if steps == horizon else f"{steps:g} steps"
    if times := score.get("valid_lyapunov_times"):
        lasting += f", or {times:.2g} Lyapunov times"
    return f"In the median, the error stays under {VALID_ERROR} standard deviations for {lasting}."


def _skill(subject: str, gains: Mapping[str, Comparison], horizon: int, blocks: int) -> str:
    """What the paired tests, over so many independent ``blocks`` of time, allow one to say."""
    when = f" at {horizon:,} steps" if horizon > 1 else ""
    unbeaten = [
        f"{'is worse' if gains[name].worse else 'does no better'} than {words}"
        for name, words in _SIMPLEST.items()
        if not gains[name].better
    ]
    if not unbeaten:
        return f"The forecast has skill{when}: it beats {' and '.join(_SIMPLEST.values())}."
    if blocks < 2 or (blocks < _FEW_BLOCKS and all(gains[name].gain > 0 for name in _SIMPLEST)):
        return f"The test part is too short to show skill{when}; give a longer series."
    return f"The forecast has no skill{when}: the {subject} {', and '.join(unbeaten)}."


def _caveats(data: WindowedSeries, framing: Framing, subject: str) -> list[str]:
    lines = []
    if framing.linear:
        lines.append(
            f"The {subject} adds a correction to a linear autoregression of order "
            f"{framing.linear.order}, which has its share in the score."
        )
    for step, column in outliers(data.scaled[: data.split]):
        lines.append(
            f"Rare values such as {data.values[step, column]:g}, at step {step:,}, set the scale, "
            "and leave the others too close to tell apart. Name any glitch with --missing."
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
