"""Every procedure by name, without importing any of them."""

from importlib import import_module
from typing import TYPE_CHECKING

from mesoq.errors import InputError

if TYPE_CHECKING:
    from mesoq.procedures.base import Experiment

# name -> (module under mesoq.procedures, one line of help). The class is the name, capitalised.
PROCEDURES = {
    "digits": ("transport.digits", "Recognise spoken digits through the conductor."),
    "narma": ("transport.narma", "Learn a NARMA system through the conductor."),
    "sweep": ("transport.sweep", "Measure the conductance against one gate or two."),
    "characterize": ("transport.characterize", "Find out whether a sample can compute."),
    "scan": ("transport.scan", "Score a task against the amplitude or the number of voltages."),
    "capacity": ("transport.capacity", "Measure the information processing capacity."),
    "forecast": ("forecasting.forecast", "Forecast a series with a QFWP or the conductor."),
    "grid": ("forecasting.grid.procedure", "Train QFWPs over variants, sizes, seeds and series."),
    "score": ("forecasting.score", "Score a stored QFWP on another circuit engine."),
    "recalibrate": ("transport.recalibrate", "Refit a stored model to the sample as it is now."),
    "reproduce": ("papers.reproduce", "Redo the figures and tables of both papers."),
}


def procedure_class(name: str) -> "type[Experiment]":
    if name not in PROCEDURES:
        raise InputError(f"there is no procedure {name!r}; there are {', '.join(PROCEDURES)}")
    module = import_module(f"mesoq.procedures.{PROCEDURES[name][0]}")
    found: type[Experiment] = getattr(module, name.capitalize())
    return found
