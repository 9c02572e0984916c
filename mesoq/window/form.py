"""A procedure's form, from the same parameters as its flags."""

from pathlib import Path
from typing import Any, Literal

from pymeasure.display.inputs import BooleanInput, ListInput, StringInput
from pymeasure.experiment import BooleanParameter, FloatParameter, IntegerParameter, ListParameter
from PySide6.QtWidgets import QFileDialog, QFormLayout, QLineEdit, QStyle, QWidget

from mesoq.errors import InputError
from mesoq.procedures.base import Experiment
from mesoq.procedures.scores import flag_of

PATHS = ("data", "test", "model")
_FIELDS = {BooleanParameter: BooleanInput, ListParameter: ListInput}
_ICONS = {"folder": QStyle.StandardPixmap.SP_DirIcon, "file": QStyle.StandardPixmap.SP_FileIcon}


class TextInput(StringInput):  # type: ignore[misc]
    """A field for text or a number. A spin box would drop keys, and turn 0,3 V into 3 V."""

    def setValue(self, value: object) -> None:
        """Show a value as text."""
        self.setText(str(value))


class Form(QWidget):
    """A field for each parameter. PyMeasure's own form cannot hold one that is named `labels`."""

    def __init__(self, procedure: type[Experiment]) -> None:
        super().__init__()
        self._procedure = procedure
        self.fields: dict[str, Any] = {}
        rows = QFormLayout(self)
        rows.setContentsMargins(0, 0, 6, 0)
        parameters = procedure().parameter_objects()
        for name in procedure.declared():
            parameter = parameters[name]
            kinds = (field for kind, field in _FIELDS.items() if isinstance(parameter, kind))
            field = self.fields[name] = next(kinds, TextInput)(parameter)
            field.setToolTip(f"{flag_of(name)}: {parameter.description or parameter.name}")
            if isinstance(field, BooleanInput):
                rows.addRow(field)
            else:
                units = getattr(parameter, "units", None)
                rows.addRow(f"{parameter.name} ({units})" if units else parameter.name, field)
            if name in PATHS and isinstance(field, QLineEdit):
                offer(field, "folder")
                offer(field, "file")

    def get_procedure(self) -> Experiment:
        """The procedure with the values that are typed in."""
        declared = self._procedure.declared()
        return self._procedure(
            **{name: _typed(field.value(), declared[name]) for name, field in self.fields.items()}
        )


def _typed(value: Any, parameter: Any) -> Any:
    if not isinstance(parameter, FloatParameter | IntegerParameter):
        return value.strip() if isinstance(value, str) else value
    whole = isinstance(parameter, IntegerParameter)
    try:
        return int(value) if whole else float(value)
    except ValueError:
        kind = "a whole number" if whole else "a number, with a decimal point"
        raise InputError(f"{parameter.name} must be {kind}, not {value!r}") from None


def offer(field: QLineEdit, kind: Literal["folder", "file"]) -> None:
    """A button inside the field that fills it from a dialog."""
    title = f"Choose a {kind}"

    def choose() -> None:
        if kind == "folder":
            path = QFileDialog.getExistingDirectory(field, title)
        else:
            path, _ = QFileDialog.getOpenFileName(field, title)
        if path:
            field.setText(str(Path(path)))

    icon = field.style().standardIcon(_ICONS[kind])
    action = field.addAction(icon, QLineEdit.ActionPosition.TrailingPosition)
    action.setToolTip(title)
    action.triggered.connect(choose)
