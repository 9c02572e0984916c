"""Every procedure by name, without importing any of them."""

from pkgutil import resolve_name
from typing import Any

from mesoq.errors import InputError

# name -> (module under mesoq.procedures, one line of help). The class is the name, capitalised.
PROCEDURES = {
    "digits": ("transport.digits", "Recognise spoken digits through the conductor."),
    "narma": ("transport.narma", "Learn a NARMA system through the conductor."),
    "learn": ("transport.learn", "Learn a table of inputs and targets through the conductor."),
    "sweep": ("transport.sweep", "Measure the conductance against gates, field or bias."),
    "leakage": ("transport.leakage", "Find how far each gate can go before it leaks."),
    "pinchoff": ("transport.pinchoff", "Pinch the sample off, and suggest an operating point."),
    "characterize": ("transport.characterize", "Find out whether a sample can compute."),
    "scan": ("transport.scan", "Score a task against the amplitude or the number of voltages."),
    "capacity": ("transport.capacity", "Measure the information processing capacity."),
    "forecast": ("forecasting.forecast", "Forecast a series with a QFWP or the conductor."),
    "grid": ("forecasting.grid.procedure", "Train QFWPs over variants, sizes, seeds and series."),
    "score": ("forecasting.score", "Score a stored QFWP on another circuit engine."),
    "recalibrate": ("transport.recalibrate", "Refit a stored model to the sample as it is now."),
    "reproduce": ("papers.reproduce", "Redo the figures and tables of both papers."),
}


def procedure_class(name: str) -> Any:
    """The subclass of ``Experiment`` that has this name."""
    if name not in PROCEDURES:
        raise InputError(f"there is no procedure {name!r}; there are {', '.join(PROCEDURES)}")
    return resolve_name(f"mesoq.procedures.{PROCEDURES[name][0]}:{name.capitalize()}")
