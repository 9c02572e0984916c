"""The keys of ``result.json`` and their values, in the words that a report uses."""

import math
import numbers
from collections.abc import Collection, Mapping
from typing import Any

from mesoq.files import Json

# The first of these that a run has is its headline: the one number that stands for it.
_HEADLINES = (
    "test_accuracy",
    "test_balanced_accuracy",
    "horizon_nrmse",
    "test_r2",
    "test_nrmse",
    "test_rmse",
    "test_mse",
    "capacity",
    "median_test_accuracy",
    "median_test_nrmse",
    "fluctuation_e2_h",
    "deviation_e2_h",
    "change_e2_h",
)
_LABELS = {
    "correlation_V": "Correlation voltage of each gate (V)",
    "correlation_field_T": "Correlation field (T)",
    "deviation_e2_h": "Standard deviation of the conductance (e²/h)",
    "horizon_nrmse": "NRMSE at the horizon",
    "mean_e2_h": "Mean conductance (e²/h)",
    "points": "Values read",
    "test_accuracy_interval": "Its 95% interval",
    "test_nrmse_range": "Test NRMSE, as a share of the range",
    "train_nrmse_range": "Training NRMSE, as a share of the range",
    "unsettled_share": "Share of a step that a reading still lacks",
}
_UNITS = {
    "_e2_h_per_hour": "e²/h an hour",
    "_e2_h": "e²/h",
    "_V_per_s": "V/s",
    **{f"_{unit}": unit for unit in ("V", "A", "T", "K", "s", "Hz")},
}
_WORDS = {word.lower(): word for word in ("MSE", "NMSE", "RMSE", "NRMSE")} | {
    "r2": "R²",
    "train": "training",
}
_OF_FORECASTS = {  # the controls that only they have
    "persistence": "the last value, repeated",
    "mean": "the mean of the training part",
    "linear_changes": "a linear autoregression of the changes",
    "lstm": "an LSTM with about as many weights, trained by the same recipe",
    "exact": "the same model on the exact engine",
}


def flag_of(parameter: str) -> str:
    """A parameter's spelling on the command line."""
    return "--" + parameter.replace("_", "-")


def label(key: str, gates: Collection[str] = ()) -> str:
    """A key in words, with its unit: ``noise_e2_h`` is "Noise (e²/h)". Gates keep their names."""
    if key.endswith("_V") and key[:-2] in gates:
        return f"{key[:-2]} (V)"
    if key in _LABELS:
        return _LABELS[key]
    suffix = next((suffix for suffix in _UNITS if key.endswith(suffix)), "")
    words = " ".join(_WORDS.get(word, word) for word in key.removesuffix(suffix).split("_"))
    return words[:1].upper() + words[1:] + (f" ({_UNITS[suffix]})" if suffix else "")


def is_share(key: str) -> bool:
    """Whether a key's values are fractions that people read as percentages."""
    words = {"accuracy", "share", "cover", "coverage"} & set(key.split("_"))
    return bool(words) and not key.endswith(tuple(_UNITS))


def shown(value: Any, key: str = "") -> str:
    """A value as a table shows it. Its ``key`` tells shares and intervals from other numbers."""
    if value is None or (isinstance(value, numbers.Real) and math.isnan(value)):
        return "\N{EN DASH}"
    if hasattr(value, "tolist"):
        return shown(value.tolist(), key)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float) and is_share(key):
        return f"{value:.2%}"
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, Mapping):
        return "; ".join(f"{name}: {shown(item, key)}" for name, item in value.items())
    if isinstance(value, list | tuple):
        between = " to " if key.endswith(("interval", "range_V")) else ", "
        return between.join(shown(item, key) for item in value) or "none"
    return str(value)


def with_spread(means: Mapping[str, Any], key: str) -> str:
    """A score, with the standard deviation between the seeds if it is their mean."""
    if means.get(key) is None:
        return "not every seed has a score"
    return " ± ".join(
        shown(means[part], key) for part in (key, f"{key}_deviation") if part in means
    )


def description(control: str) -> str:
    """What a control is, if that is known."""
    from mesoq.reservoir.study import CONTROLS  # slow to import, for a run that has none

    return CONTROLS[control].description if control in CONTROLS else _OF_FORECASTS.get(control, "")


def headline(metrics: Mapping[str, Any]) -> str | None:
    """The key of the score that stands for a run, if it has one."""
    if "test_balanced_accuracy_interval" in metrics:  # only where classes are weighted
        return "test_balanced_accuracy"
    return next((key for key in _HEADLINES if metrics.get(key) is not None), None)


def how_obtained(details: Mapping[str, Any]) -> str:
    """Whether a score through a conductor is "applied" or "resampled"; else an empty text."""
    if not isinstance(details.get("resampled"), bool):
        return ""
    return "resampled" if details["resampled"] else "applied"


def shared_details(details: Mapping[str, Any]) -> Json:
    """Those of a run's details that hold for its repeats too."""
    shared = ("resampled", "readings_per_item", "synthetic", "driven_gates")
    return {key: details[key] for key in shared if key in details}


def caveats(details: Mapping[str, Any]) -> list[str]:
    """What must be said beside the joined scores of several runs."""
    lines = []
    if how := how_obtained(details):
        lines.append(f"These scores are {how}.")
    if details.get("synthetic"):
        lines.append("The speech is synthetic, so this is no benchmark.")
    return lines


def axis_of(key: str) -> tuple[int, str]:
    """The factor on a score's values in a figure, and the label of its axis."""
    words = label(key).replace(" of the conductance", "")
    return (100, f"{words} (%)") if is_share(key) else (1, words)


def possible_range(key: str) -> tuple[float, float]:
    """The least and the most that a headline score can be."""
    if key == "test_r2":
        return -math.inf, 1
    return 0, 1 if is_share(key) else math.inf


def higher_is_better(key: str) -> bool:
    """Whether a headline score rises with skill, as an accuracy does and an error does not."""
    return not key.endswith("mse")
