"""Every way to learn through a conductor, by the name that ``--encoding`` gives it.

A method's module has ``build(task, settings)``, which gives a `Method`, and ``MODELS``, the
classes of the `Model` that it fits. It is imported only by the runs that use it.
"""

from importlib import import_module
from itertools import count
from types import ModuleType

from mesoq.errors import InputError
from mesoq.reservoir.arrays import Arrays
from mesoq.reservoir.device.calibrated import Responder
from mesoq.reservoir.task import Method, Model, Predictor, Settings, Task

METHODS = {
    "masked": "mesoq.reservoir.fixed_masks",
    "pixels": "mesoq.reservoir.fixed_masks",
    "trained": "mesoq.reservoir.trained.method",
}


def choose_method(task: Task, settings: Settings) -> Method:
    """The method that the settings' encoding names, for this task."""
    method: Method = _module(settings.choice.encoding).build(task, settings)
    return method


def read_model(encoding: str, kind: str, arrays: Arrays) -> Model:
    """The stored model of this kind, which the encoding's method has fitted."""
    classes: dict[str, type[Model]] = {model.kind: model for model in _module(encoding).MODELS}
    return classes[kind].from_arrays(arrays)


def predictor(model: Model, responder: Responder) -> Predictor:
    """A function from inputs to the model's outputs, with fresh noise on each call."""
    calls = count()
    return lambda inputs: model.predict(inputs, responder, next(calls))


def _module(encoding: str) -> ModuleType:
    if encoding not in METHODS:
        raise InputError(f"the encoding is one of {', '.join(METHODS)}, not {encoding!r}")
    return import_module(METHODS[encoding])
