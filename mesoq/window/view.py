"""One run as it goes: its live curve or map, and what it has said."""

import html
from pathlib import Path

import numpy as np
import pyqtgraph
from PySide6.QtCore import QRectF
from PySide6.QtWidgets import QCheckBox, QComboBox, QHBoxLayout, QPlainTextEdit, QWidget

from mesoq.procedures.curves import Quantity, Setpoints
from mesoq.procedures.picture import Picture
from mesoq.typing import Floats, Singles
from mesoq.window.feed import Feed
from mesoq.window.monitor import WindowMonitor
from mesoq.window.parts import plain_label, split, stack


class RunView(QWidget):
    """A chooser of batches and training curves, the plot of the chosen one, and the run's text."""

    def __init__(self) -> None:
        super().__init__()
        self.quantity = QComboBox(sizeAdjustPolicy=QComboBox.SizeAdjustPolicy.AdjustToContents)
        self.signal = QComboBox(sizeAdjustPolicy=QComboBox.SizeAdjustPolicy.AdjustToContents)
        self.logarithmic = QCheckBox("Logarithmic")
        self.flat = QCheckBox("Without background")
        self.live = plain_label()
        self.plot = pyqtgraph.PlotWidget(background="w")
        self.curve = self.plot.plot(pen="#0072b2", connect="finite")
        self.curve.setDownsampling(auto=True, method="peak")
        self.image = pyqtgraph.ImageItem(axisOrder="row-major")
        self.plot.addItem(self.image)
        self.colours = pyqtgraph.ColorBarItem(colorMap="viridis", interactive=False)
        self.colours.setImageItem(self.image, insert_in=self.plot.getPlotItem())
        self.colours.axis.setWidth(75)
        for axis in (self.plot.getAxis("left"), self.plot.getAxis("bottom"), self.colours.axis):
            axis.enableAutoSIPrefix(False)
            axis.setTextPen("k")
        self.text = QPlainTextEdit(readOnly=True)
        choices = QHBoxLayout()
        for part in (self.quantity, self.signal, self.flat, self.logarithmic):
            choices.addWidget(part)
        choices.addStretch()
        column = stack(self, self.live)
        column.insertLayout(0, choices)
        column.addWidget(split(self.plot, self.text), stretch=1)
        self.logarithmic.toggled.connect(lambda on: self.plot.setLogMode(y=on))
        self._monitor: WindowMonitor | None = None
        self._feed: Feed | None = None
        self._lines: list[str] = []
        self._drawn: tuple[object, int] = (None, 0)  # what is shown, and of how many points
        self._set_axes("", "", is_map=False)

    def follow(self, monitor: WindowMonitor | None, folder: Path | None) -> None:
        """Bring the view up to date with a run of this window, or with only a run's folder."""
        if (monitor, folder) != (self._monitor, self._feed and self._feed.folder):
            if self._feed:
                self._feed.close()
            self._monitor = monitor
            self._drawn = (None, 0)
            self._feed = Feed(folder) if folder else None
            for part in (self.quantity, self.signal, self.live, self.curve, self.image):
                part.clear()
        self._show_lines(monitor.lines if monitor else self._feed.lines if self._feed else [])
        drawable = {
            **(self._feed.pictures if self._feed else {}),
            **(monitor.curves if monitor else {}),
        }
        if new := [name for name in drawable if self.quantity.findText(name) < 0]:
            self.quantity.addItems(new)
            self.quantity.setCurrentText(new[-1])
        name = self.quantity.currentText()
        shown = drawable.get(name)
        self.flat.setEnabled(isinstance(shown, Picture) and shown.has_setpoints)
        self.signal.setVisible(isinstance(shown, Picture) and len(shown.signals) > 1)
        if isinstance(shown, Picture) and self._feed:
            self.live.setText(_live_text(self._feed, shown))
            self._draw_batch(self._feed, name, shown)
        elif isinstance(shown, np.ndarray):
            epochs = Setpoints("Epoch", "", np.arange(1, len(shown) + 1, dtype=float))
            self._draw(name, len(shown), [epochs], shown, name)

    def _show_lines(self, lines: list[str]) -> None:
        if lines[: len(self._lines)] != self._lines:
            self.text.clear()
            self._lines = []
        for line in lines[len(self._lines) :]:
            self.text.appendPlainText(line)
            self._lines.append(line)

    def _draw_batch(self, feed: Feed, name: str, picture: Picture) -> None:
        signals = list(picture.signals)
        if not self.signal.count():  # every batch of a run has the same
            self.signal.addItems([signal.name for signal in signals])
        signal = signals[self.signal.currentIndex()]
        wanted = (name, signal) if self.flat.isChecked() and picture.has_setpoints else None
        feed.to_flatten = wanted
        flattened = feed.flattened
        label = signal.label
        count = picture.count
        values = picture.signals[signal]
        if flattened and flattened[0] == wanted:
            label = Quantity("Less background", signal.unit).label
            _, count, values = flattened
        self._draw((name, signal, label), count, picture.dimensions, values, label)

    def _draw(
        self, key: object, count: int, dimensions: list[Setpoints], values: Floats, label: str
    ) -> None:
        """Draw a curve or a map, unless this one is shown with as many points already."""
        earlier = self._drawn
        self._drawn = (key, count)
        if earlier == self._drawn:
            return
        is_map = values.ndim == 2
        if is_map:
            self._draw_map(dimensions, values.astype(np.float32))
        else:
            self.curve.setData(dimensions[0].values, values.copy())
        if earlier[0] != key:
            self.colours.axis.setLabel(html.escape(label))
            self.colours.axis.resizeEvent()  # which centres the label
            self._set_axes(dimensions[-1].label, dimensions[0].label if is_map else label, is_map)

    def _draw_map(self, dimensions: list[Setpoints], values: Singles) -> None:
        if not np.isfinite(values).any():
            return
        low, high = float(np.nanmin(values)), float(np.nanmax(values))
        self.image.setImage(values, autoLevels=False)
        self.colours.setLevels((low, high if high > low else low + 1))
        (bottom, top), (left, right) = (dimension.edges for dimension in dimensions)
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


def _live_text(feed: Feed, shown: Picture) -> str:
    """The run's latest reading, and the gates and channels that are at work in a batch."""
    latest = (feed.newest or shown).latest
    readings = "    ".join(f"{signal.label}: {value:.5g}" for signal, value in latest.items())
    driven = ", ".join(shown.driven_gates) or "none"
    text = f"Latest reading:    {readings}\nGates driven in this batch: {driven}."
    if feed.computing:
        text += f" The task computes with: {', '.join(feed.computing)}."
    return text
