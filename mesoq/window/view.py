"""One run as it goes: its live curve and what it has said."""

import html

import pyqtgraph
from PySide6.QtCore import Qt
from PySide6.QtWidgets import (
    QCheckBox,
    QComboBox,
    QGridLayout,
    QPlainTextEdit,
    QSplitter,
    QWidget,
)

from mesoq.window.monitor import WindowMonitor


class RunView(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.quantity, self.logarithmic = QComboBox(), QCheckBox("Logarithmic")
        self.quantity.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToContents)
        self.plot = pyqtgraph.PlotWidget(background="w")
        for side in ("left", "bottom"):
            axis = self.plot.getAxis(side)
            axis.enableAutoSIPrefix(False)
            axis.setTextPen("k")
        self.curve = self.plot.plot(pen="#0072b2", connect="finite")
        self.text = QPlainTextEdit()
        self.text.setReadOnly(True)
        splitter = QSplitter(Qt.Orientation.Vertical)
        splitter.addWidget(self.plot)
        splitter.addWidget(self.text)
        splitter.setSizes([300, 130])
        grid = QGridLayout(self)
        grid.addWidget(self.quantity, 0, 0)
        grid.addWidget(self.logarithmic, 0, 1)
        grid.addWidget(splitter, 1, 0, 1, 3)
        grid.setColumnStretch(2, 1)
        self.logarithmic.toggled.connect(lambda on: self.plot.setLogMode(y=on))
        self.quantity.currentTextChanged.connect(self._label)
        self._monitor: WindowMonitor | None = None
        self._lines, self._drawn = 0, ("", 0)

    def follow(self, monitor: WindowMonitor | None) -> None:
        """Bring the view up to date, at a cost that does not grow with the run."""
        if monitor is not self._monitor:
            self._monitor, self._lines, self._drawn = monitor, 0, ("", 0)
            for part in (self.text, self.quantity, self.curve):
                part.clear()
        if monitor is None:
            return
        for line in monitor.lines[self._lines :]:
            self.text.appendPlainText(line)
            self._lines += 1
        counts = monitor.counts()
        if new := list(counts)[self.quantity.count() :]:
            self.quantity.addItems(new)
            self.quantity.setCurrentText(new[0])
        quantity = self.quantity.currentText()
        if counts and self._drawn != (quantity, counts[quantity]):
            self._drawn = quantity, counts[quantity]
            self.curve.setData(*monitor.points(quantity))

    def _label(self, quantity: str) -> None:
        error = "MSE" in quantity and "log" not in quantity
        self.plot.setLabel("left", html.escape(quantity))
        self.plot.setLabel("bottom", "Reading" if "Conductance" in quantity else "Epoch")
        self.logarithmic.setChecked(error)
        self.plot.enableAutoRange()
