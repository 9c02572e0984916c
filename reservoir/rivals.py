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
from mesoq.reservoir.task import Advance, Answered, Predictor, Task, no_rows, unwatched
from mesoq.reservoir.temporal.encodings import with_running_means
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
_ROWS_AT_ONCE = 4096


def _banded_rows(images: NDArray[Any]) -> Floats:
    """Conditioned as for the masks, so that both start from the same picture."""
    return np.array([banded(image).ravel() for image in images])


# Each kind of inputs as rows.
_AS_ROWS: dict[str, Callable[[NDArray[Any]], Floats]] = {
    "rows": np.asarray,
    "clips": _banded_rows,
    "sequences": summarised,
    "sequences for linear": stretched,  # without their spectra, which are not linear
}


@dataclass(frozen=True)
class RivalFit(Answered):
    """A rival's answers, with the first split's model."""

    predict: Predictor
    description: str


def fit_rival(name: str, task: Task, advance: Advance = unwatched) -> RivalFit:
    """Tune and fit one of the `RIVALS` for each split. It advances by one."""
    fit = resolve_name(RIVALS[name].function)
    as_rows = _AS_ROWS.get(f"{task.kind} for {name}", _AS_ROWS[task.kind])
    flat = replace(task, inputs=as_rows(task.inputs))
    if task.memory:  # the masks' running means are the computer's memory, and not the sample's
        as_rows = partial(with_running_means, window=task.window, starts=no_rows())
        flat = replace(task, inputs=with_running_means(task.inputs, task.window, task.starts))

    def fitted(split: Split) -> tuple[str, Predictor, Floats]:
        advance(0)
        description, predict = fit(flat, split, task.kind)
        return description, predict, in_blocks(predict, flat.inputs, _ROWS_AT_ONCE)

    # Recorded, since forests on several threads can empty the filters for a moment.
    with one_blas_thread(), warnings.catch_warnings(record=True):
        # Of few items in a class, or of a candidate that did not converge: validation judges that.
        warnings.filterwarnings("ignore", category=UserWarning, module="sklearn")
        descriptions, models, outputs = zip(*side_by_side(fitted, task.splits), strict=True)
    advance(1)
    return RivalFit(*task.parted(outputs), partial(_outputs, models[0], as_rows), descriptions[0])


def _outputs(model: Predictor, as_rows: Predictor, inputs: NDArray[Any]) -> Floats:
    return in_blocks(model, as_rows(inputs), _ROWS_AT_ONCE)
