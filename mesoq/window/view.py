"""One run as it goes: its live curve or map, and what it has said."""

import html
from pathlib import Path

import numpy as np
import pyqtgraph
from PySide6.QtCore import QRectF, Qt
from PySide6.QtWidgets import (
    QCheckBox,
    QComboBox,
    QGridLayout,
    QPlainTextEdit,
    QSplitter,
    QWidget,
)

from mesoq.procedures.outcome import CONDUCTANCE
from mesoq.procedures.picture import Picture
from mesoq.typing import Floats
from mesoq.window.feed import Feed
from mesoq.window.monitor import WindowMonitor


class RunView(QWidget):
    """A chooser of batches and training curves, the plot of the chosen one, and the run's text."""

    def __init__(self) -> None:
        super().__init__()
        self.quantity, self.logarithmic = QComboBox(), QCheckBox("Logarithmic")
        self.quantity.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToContents)
        self.plot = pyqtgraph.PlotWidget(background="w")
        self.curve = self.plot.plot(pen="#0072b2", connect="finite")
        self.curve.setDownsampling(auto=True, method="peak")
        self.image = pyqtgraph.ImageItem(axisOrder="row-major")
        self.plot.addItem(self.image)
        self.colours = pyqtgraph.ColorBarItem(colorMap="viridis", interactive=False)
        self.colours.setImageItem(self.image, insert_in=self.plot.getPlotItem())
        self.colours.axis.setLabel(CONDUCTANCE)
        self.colours.axis.setWidth(60)
        for axis in (self.plot.getAxis("left"), self.plot.getAxis("bottom"), self.colours.axis):
            axis.enableAutoSIPrefix(False)
            axis.setTextPen("k")
        self.text = QPlainTextEdit()
        self.text.setReadOnly(True)
        splitter = QSplitter(Qt.Orientation.Vertical)
        splitter.addWidget(self.plot)
        splitter.addWidget(self.text)
        splitter.setSizes([360, 110])
        grid = QGridLayout(self)
        grid.setContentsMargins(0, 0, 0, 0)
        grid.addWidget(self.quantity, 0, 0)
        grid.addWidget(self.logarithmic, 0, 1)
        grid.addWidget(splitter, 1, 0, 1, 3)
        grid.setColumnStretch(2, 1)
        self.logarithmic.toggled.connect(lambda on: self.plot.setLogMode(y=on))
        self._monitor: WindowMonitor | None = None
        self._feed: Feed | None = None
        self._lines: list[str] = []
        self._drawn = ("", 0)
        self._set_axes("", "", is_map=False)

    def follow(self, monitor: WindowMonitor | None, folder: Path | None) -> None:
        """Bring the view up to date with a run of this window, or with only a run's folder."""
        if (monitor, folder) != (self._monitor, self._feed and self._feed.folder):
            if self._feed:
                self._feed.close()
            self._monitor, self._drawn = monitor, ("", 0)
            self._feed = Feed(folder) if folder else None
            for part in (self.quantity, self.curve, self.image):
                part.clear()
        self._show_lines(monitor.lines if monitor else self._feed.lines if self._feed else [])
        drawable: dict[str, Picture | Floats] = {
            **(self._feed.pictures if self._feed else {}),
            **(monitor.curves if monitor else {}),
        }
        if new := [name for name in drawable if self.quantity.findText(name) < 0]:
            self.quantity.addItems(new)
            self.quantity.setCurrentText(new[-1])
        if name := self.quantity.currentText():
            self._draw(name, drawable[name])

    def _show_lines(self, lines: list[str]) -> None:
        if lines[: len(self._lines)] != self._lines:
            self.text.clear()
            self._lines = []
        for line in lines[len(self._lines) :]:
            self.text.appendPlainText(line)
            self._lines.append(line)

    def _draw(self, name: str, shown: Picture | Floats) -> None:
        state = name, shown.count if isinstance(shown, Picture) else len(shown)
        is_new, is_changed, self._drawn = name != self._drawn[0], state != self._drawn, state
        if not is_changed:
            return
        if not isinstance(shown, Picture):
            labels = "Epoch", name
            self.curve.setData(np.arange(1, len(shown) + 1), shown)
        elif shown.values.ndim == 1:
            labels = shown.dimensions[0].label, CONDUCTANCE
            self.curve.setData(shown.dimensions[0].values, shown.values.copy())
        else:
            labels = shown.dimensions[1].label, shown.dimensions[0].label
            self._draw_map(shown)
        if is_new:
            self._set_axes(*labels, is_map=isinstance(shown, Picture) and shown.values.ndim == 2)

    def _draw_map(self, picture: Picture) -> None:
        values = picture.values.astype(np.float32)
        if not np.isfinite(values).any():
            return
        low, high = float(np.nanmin(values)), float(np.nanmax(values))
        self.image.setImage(values, autoLevels=False)
        self.colours.setLevels((low, max(high, low + 1e-4)))
        (bottom, top), (left, right) = (dimension.edges for dimension in picture.dimensions)
        self.image.setRect(QRectF(left, bottom, right - left, top - bottom))

    def _set_axes(self, bottom: str, left: str, is_map: bool) -> None:
        self.plot.setLabel("bottom", html.escape(bottom))
        self.plot.setLabel("left", html.escape(left))
        for part in (self.image, self.colours):
            part.setVisible(is_map)
        self.curve.setVisible(not is_map)
        self.logarithmic.setChecked("MSE" in left and "log" not in left)
        self.logarithmic.setEnabled(not is_map)
        self.plot.enableAutoRange()
