"""Small parts that the window's panels are built from."""

import threading
from collections.abc import Callable
from contextlib import suppress

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QLabel, QSplitter, QVBoxLayout, QWidget

from mesoq.errors import MesoqError

ALARM = "#c23b00"


def plain_label() -> QLabel:
    """A label whose text is never taken for markup, since users' names and paths go into it."""
    selectable = Qt.TextInteractionFlag.TextSelectableByMouse
    return QLabel(
        textFormat=Qt.TextFormat.PlainText, wordWrap=True, textInteractionFlags=selectable
    )


def stack(panel: QWidget, *parts: QWidget) -> QVBoxLayout:
    """Fill a panel with these parts, from the top down."""
    column = QVBoxLayout(panel)
    column.setContentsMargins(0, 0, 0, 0)
    for part in parts:
        column.addWidget(part)
    return column


def split(large: QWidget, small: QWidget) -> QSplitter:
    """One part above another, with a handle between them."""
    splitter = QSplitter(Qt.Orientation.Vertical)
    splitter.addWidget(large)
    splitter.addWidget(small)
    splitter.setSizes([520, 160])
    return splitter


def poll(look: Callable[[], None]) -> Callable[[], None]:
    """Look at files five times a second, on a thread. The result ends that."""
    ended = threading.Event()

    def work() -> None:
        while not ended.is_set():
            with suppress(MesoqError):  # a file is only just being made, or the banner names it
                look()
            ended.wait(0.2)

    threading.Thread(target=work, name="poll", daemon=True).start()
    return ended.set
