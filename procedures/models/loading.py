"""Whichever model a run folder holds, and the run that trained it."""

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol, Self

from mesoq.errors import InputError
from mesoq.procedures.models.conductor import StoredModel
from mesoq.procedures.models.files import model_kind
from mesoq.reservoir.device.probe import Probe

# A stored model's kind -> its module in this package, and its class.
_KINDS = {
    "recogniser": ("recogniser", "Recogniser"),
    "conductor-forecaster": ("forecaster", "ConductorForecaster"),
    "table": ("table", "TableModel"),
}


class ConductorModel(Protocol):
    """A stored model of any task on the conductor, with the examples that it was fitted to."""

    @property
    def stored(self) -> StoredModel:
        """The model itself, and its sample."""

    @property
    def count_examples(self) -> int:
        """How many items it is fitted to."""

    def refitted(self, probe: Probe) -> Self:
        """The model for the sample as it answers now."""

    def save(self, folder: Path) -> None:
        """Write it to a run folder."""


def conductor_model(folder: Path) -> ConductorModel:
    """Load the model in a run folder, which must have been trained through a conductor."""
    if (kind := model_kind(folder)) not in _KINDS:
        raise InputError(f"{folder} holds a model of kind {kind!r}, which uses no conductor")
    module, name = _KINDS[kind]
    found: ConductorModel = getattr(import_module(f"{__package__}.{module}"), name).load(folder)
    return found


def origin_of(result: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters and details of the run that trained a model, which a recalibration hands on.

    They tell how to read new files as that run read its own.
    """
    details = result.get("details", {})
    if result["procedure"] != "recalibrate":
        return {"parameters": result["parameters"], "details": details}
    origin: dict[str, Any] = details.get("origin") or {"parameters": details, "details": {}}
    return origin
