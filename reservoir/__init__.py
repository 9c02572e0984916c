"""Learning: tasks, encodings, readouts and controls, and their forms for scikit-learn and torch."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from mesoq.errors import InputError

if TYPE_CHECKING:
    from mesoq.reservoir.estimators import ConductorClassifier as ConductorClassifier
    from mesoq.reservoir.estimators import ConductorRegressor as ConductorRegressor
    from mesoq.reservoir.trained.layer import ConductorLayer as ConductorLayer

# scikit-learn and torch take seconds to import, so each name is loaded when it is first used.
_HOMES = {
    "ConductorClassifier": "estimators",
    "ConductorLayer": "trained.layer",
    "ConductorRegressor": "estimators",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"mesoq.reservoir has no {name}")
        if name == "ConductorLayer" and not find_spec("torch"):
            raise InputError(f'{name} needs torch; in the clone: pip install ".[qfwp]"')
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
