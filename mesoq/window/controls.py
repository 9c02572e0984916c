"""The left side of the window: which procedure, its form, and where its run goes."""

from pathlib import Path

from PySide6.QtWidgets import (
    QComboBox,
    QFrame,
    QLabel,
    QLineEdit,
    QScrollArea,
    QVBoxLayout,
    QWidget,
)

from mesoq.errors import InputError
from mesoq.procedures.catalog import PROCEDURES, procedure_class
from mesoq.window.form import Form, offer_files


class Controls(QWidget):
    """A chooser of procedures, above the chosen one's form. Each form keeps what was typed."""

    def __init__(self, first: str) -> None:
        super().__init__()
        self.procedure = QComboBox()
        self.about = QLabel()
        self.out = QLineEdit()
        self.procedure.addItems(list(PROCEDURES))
        self.about.setWordWrap(True)
        self.out.setPlaceholderText("a new one under runs/")
        offer_files(self.out, files=False)
        self._forms: dict[str, Form] = {}
        page = QWidget()
        scroller = QScrollArea()
        self._stack = QVBoxLayout(page)
        self._stack.setContentsMargins(0, 0, 6, 0)
        self._stack.addStretch()
        scroller.setWidget(page)
        scroller.setWidgetResizable(True)
        scroller.setFrameShape(QFrame.Shape.NoFrame)
        column = QVBoxLayout(self)
        column.setContentsMargins(0, 0, 0, 0)
        for part in (self.procedure, self.about, scroller, QLabel("Run folder:"), self.out):
            column.addWidget(part)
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
            self._stack.insertWidget(0, self._forms[name])
        return self._forms[name]

    @property
    def folder(self) -> Path | None:
        """The run folder that was typed, if any."""
        text = self.out.text().strip()
        return Path(text).expanduser() if text else None

    def _show(self, name: str) -> None:
        for form in self._forms.values():
            form.hide()
        try:
            self.form.show()
            self.about.setText(PROCEDURES[name][1])
        except InputError as error:  # a missing extra
            self.about.setText(str(error))
