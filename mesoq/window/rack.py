"""The rack, always in view: its gates, axes and interlocks, and the button that parks."""

import math
import threading
from pathlib import Path

from PySide6.QtWidgets import QHeaderView, QPushButton, QTreeWidget, QTreeWidgetItem, QWidget

from mesoq.instruments import RackStatus, rack_status, request_park
from mesoq.window.parts import ALARM, plain_label, poll, stack

_STALE_S = 5.0
_NOBODY = RackStatus(notes=["Nobody holds the rack, so nothing is read or watched."])


class RackPanel(QWidget):
    """Shows what the rack's holder publishes. It opens the rack only to park it."""

    def __init__(self, station: Path) -> None:
        super().__init__()
        self.holder = plain_label()
        self.outcome = plain_label()
        self.table = QTreeWidget(columnCount=2)
        self.table.setHeaderHidden(True)
        self.table.setRootIsDecorated(False)
        self.table.header().setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        self.park_button = QPushButton("Stop and park")
        self.park_button.setStyleSheet(f"background: {ALARM}; color: white; padding: 10px")
        stack(self, self.park_button, self.outcome, self.table, self.holder)
        self.setFixedWidth(220)
        self._station = station
        self.said = ""  # of the last parking, until the gates move again
        self.status = _NOBODY
        self._parking = threading.Thread()
        self.stop_polling = poll(self._look)

    @property
    def is_parking(self) -> bool:
        """Whether the button's request is still under way."""
        return self._parking.is_alive()

    def park(self) -> None:
        """Stop whichever run holds the rack, and park the gates."""
        if not self.is_parking:
            self.said = "Parking..."
            self._parking = threading.Thread(target=self._park, name="park button")
            self._parking.start()

    def refresh(self) -> None:
        """Show the latest status."""
        status = self.status
        rows = _rows(status) if status.holder else []
        while self.table.topLevelItemCount() > len(rows):
            self.table.takeTopLevelItem(len(rows))
        for number, (name, value) in enumerate(rows):
            item = self.table.topLevelItem(number) or QTreeWidgetItem(self.table)
            item.setText(0, name)
            item.setText(1, value)
        holder = status.holder and f"In use by {status.holder}."
        latest = [event.message for event in status.events[-2:]]
        about = [holder, status.progress, *status.notes, *latest]
        self.holder.setText("\n\n".join(filter(None, about)))
        self.outcome.setText(self.said)
        self.outcome.setVisible(bool(self.said))

    def _look(self) -> None:
        self.status = next(iter(rack_status(self._station)), _NOBODY)

    def _park(self) -> None:
        try:
            volts = request_park(self._station)
            self.said = "Parked: " + ", ".join(f"{gate} {v:.4g} V" for gate, v in volts.items())
        except Exception as error:
            self.said = f"NOT PARKED: {error}"


def _rows(status: RackStatus) -> list[tuple[str, str]]:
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
