"""The rack, always in view: its gates, axes and interlocks, and the button that parks."""

import math
import threading
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from PySide6.QtCore import Qt
from PySide6.QtWidgets import (
    QHeaderView,
    QLabel,
    QPushButton,
    QTreeWidget,
    QTreeWidgetItem,
    QVBoxLayout,
    QWidget,
)

from mesoq import instruments
from mesoq.errors import MesoqError

if TYPE_CHECKING:
    from mesoq.instruments import RackStatus

_POLL_S = 0.3
_STALE_S = 5.0
_NOBODY = "Nobody holds the rack, so nothing is read or watched."


class RackPanel(QWidget):
    """Shows what the rack's holder publishes. It opens the rack only to park it."""

    def __init__(self, station: Path) -> None:
        super().__init__()
        self.holder = QLabel()
        self.outcome = QLabel()
        self.table = QTreeWidget()
        for label in (self.holder, self.outcome):
            label.setTextFormat(Qt.TextFormat.PlainText)
            label.setWordWrap(True)
        self.table.setColumnCount(2)
        self.table.setHeaderHidden(True)
        self.table.setRootIsDecorated(False)
        self.table.header().setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        self.park_button = QPushButton("Stop and park")
        self.park_button.setStyleSheet("background: #c23b00; color: white; padding: 10px")
        column = QVBoxLayout(self)
        column.setContentsMargins(0, 0, 0, 0)
        for part in (self.park_button, self.outcome, self.table, self.holder):
            column.addWidget(part)
        self.setFixedWidth(220)
        self._station = station
        self._said = ""
        self._status: RackStatus | None = None
        self._parking: threading.Thread | None = None
        self._closed = threading.Event()
        self._ask = instruments.rack_status  # imported here, and not by two threads at once
        threading.Thread(target=self._poll, name="rack status", daemon=True).start()

    @property
    def run(self) -> Path | None:
        """The folder of the run that holds the rack, if one does."""
        status = self._status
        return Path(status.run) if status and status.run else None

    @property
    def is_parking(self) -> bool:
        """Whether the button's request is still under way."""
        return self._parking is not None and self._parking.is_alive()

    def park(self) -> None:
        """Stop whichever run holds the rack, and park the gates."""
        if not self.is_parking:
            self._said = "Parking..."
            self._parking = threading.Thread(target=self._park, name="park button")
            self._parking.start()

    def refresh(self) -> None:
        """Show the latest status."""
        status = self._status
        rows = _rows(status) if status and status.holder else []
        while self.table.topLevelItemCount() > len(rows):
            self.table.takeTopLevelItem(len(rows))
        for number, row in enumerate(rows):
            item = self.table.topLevelItem(number) or QTreeWidgetItem(self.table)
            for column, text in enumerate(row):
                item.setText(column, text)
        about = [_NOBODY]
        if status:
            holder = f"In use by {status.holder}." if status.holder else ""
            latest = [event.message for event in status.events[-2:]]
            about = [holder, status.progress, *status.notes, *latest]
        self.holder.setText("\n\n".join(filter(None, about)))
        self.outcome.setText(self._said)
        self.outcome.setVisible(bool(self._said))

    def forget_parking(self) -> None:
        """Take the last parking's outcome off the screen, since the gates will move again."""
        self._said = ""

    def stop_polling(self) -> None:
        """End the thread."""
        self._closed.set()

    def _poll(self) -> None:
        while not self._closed.is_set():
            with suppress(MesoqError):  # the banner names a faulty station file
                self._status = next(iter(self._ask(self._station)), None)
            self._closed.wait(_POLL_S)

    def _park(self) -> None:
        try:
            volts = instruments.request_park(self._station)
            self._said = "Parked: " + ", ".join(
                f"{gate} {value:.4g} V" for gate, value in volts.items()
            )
        except Exception as error:
            self._said = f"NOT PARKED: {error}"


def _rows(status: "RackStatus") -> list[tuple[str, str]]:
    return [
        *((gate, _value(volts, "V")) for gate, volts in status.gates.items()),
        *((axis, _value(*found)) for axis, found in status.axes.items()),
        *(
            (name, _value(value, unit) + (f" ({age:.0f} s old)" if age > _STALE_S else ""))
            for name, (value, unit, age) in status.interlocks.items()
        ),
    ]


def _value(value: float, unit: str) -> str:
    if math.isnan(value):
        return "not read"
    return f"{1e12 * value:z.0f} pA" if unit == "A" and abs(value) < 1e-8 else f"{value:.4g} {unit}"
