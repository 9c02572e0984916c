"""The controls that use neither the sample nor its masks: ordinary models of the same inputs."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pkgutil import resolve_name
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mesoq.reservoir.device.controls import Control, Survey
from mesoq.reservoir.readout.ridge import Split
from mesoq.reservoir.speech.encodings import banded
from mesoq.reservoir.task import Advance, Answered, Predictor, Task, unwatched
from mesoq.reservoir.temporal.sequences import stretched, summarised
from mesoq.reservoir.threads import in_blocks, one_blas_thread, side_by_side
from mesoq.typing import Floats

# Each names a function (task of rows, split, the inputs' kind) -> (the model in words, a
# `Predictor` of rows).
RIVALS: dict[str, Control] = {
    "linear": Control(
        "nonlinearity",
        "the best linear model of the same inputs",
        "mesoq.reservoir.software:best_linear",
        Survey.if_linear,
    ),
    "software": Control(
        "ordinary computing",
        "the best of the usual models, tuned on the same inputs",
        "mesoq.reservoir.software:best_model",
    ),
}
# Each kind of inputs as rows. Clips are conditioned as for the masks, so both see one picture.
_AS_ROWS: dict[str, Callable[[NDArray[Any]], Floats]] = {
    "rows": np.asarray,
    "clips": lambda images: np.array([banded(image).ravel() for image in images]),
    "sequences": summarised,
    "sequences for linear": stretched,  # without their spectra, which are not linear
}
_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class RivalFit(Answered):
    """A rival's answers, with the first split's model."""

    predict: Predictor
    description: str


def fit_rival(name: str, task: Task, advance: Advance = unwatched) -> RivalFit:
    """Tune and fit one of the `RIVALS` for each split. It advances by one."""
    fit = resolve_name(RIVALS[name].function)
    kind = f"{task.kind} for {name}"
    kind = kind if kind in _AS_ROWS else task.kind
    flat = replace(task, inputs=_AS_ROWS[kind](task.inputs))

    def fitted(split: Split) -> tuple[str, Predictor, Floats]:
        advance(0)
        description, predict = fit(flat, split, task.kind)
        return description, predict, in_blocks(predict, flat.inputs, _ROWS_AT_ONCE)

    with one_blas_thread(), warnings.catch_warnings():
        # Of few items in a class, or of a candidate that did not converge: validation judges that.
        warnings.filterwarnings("ignore", category=UserWarning, module="sklearn")
        descriptions, models, outputs = zip(*side_by_side(fitted, task.splits), strict=True)
    advance(1)
    return RivalFit(*task.parted(outputs), partial(_outputs, models[0], kind), descriptions[0])


def _outputs(model: Predictor, kind: str, inputs: NDArray[Any]) -> Floats:
    return in_blocks(model, _AS_ROWS[kind](inputs), _ROWS_AT_ONCE)
