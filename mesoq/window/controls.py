"""The left side of the window: which procedure, its form, and where its run goes."""

from pathlib import Path

from PySide6.QtWidgets import QComboBox, QFrame, QLabel, QLineEdit, QScrollArea, QWidget

from mesoq.errors import InputError
from mesoq.procedures.catalog import PROCEDURES, procedure_class
from mesoq.window.form import Form, offer
from mesoq.window.parts import plain_label, stack


class Controls(QWidget):
    """A chooser of procedures, above the chosen one's form. Each form keeps what was typed."""

    def __init__(self, first: str) -> None:
        super().__init__()
        self.procedure = QComboBox()
        self.procedure.addItems(list(PROCEDURES))
        self.about = plain_label()
        self.out = QLineEdit(placeholderText="a new one under runs/")
        offer(self.out, "folder")
        self._forms: dict[str, Form] = {}
        self._scroller = QScrollArea(widgetResizable=True)
        self._scroller.setFrameShape(QFrame.Shape.NoFrame)
        stack(self, self.procedure, self.about, self._scroller, QLabel("Run folder:"), self.out)
        self.setFixedWidth(340)
        self.procedure.setCurrentText(first)
        self.procedure.currentTextChanged.connect(self._show)
        self._show(first)

    @property
    def form(self) -> Form:
        """The form of the chosen procedure."""
        name = self.procedure.currentText()
        if name not in self._forms:
            self._forms[name] = Form(procedure_class(name))
        return self._forms[name]

    @property
    def folder(self) -> Path | None:
        """The run folder that was typed, if any."""
        text = self.out.text().strip()
        return Path(text).expanduser() if text else None

    def _show(self, name: str) -> None:
        self._scroller.takeWidget()  # or it would delete the last form
        try:
            self._scroller.setWidget(self.form)
            self.about.setText(PROCEDURES[name][1])
        except InputError as error:  # a missing extra
            self.about.setText(str(error))
