"""Starting Qt, and ending it only after the run has left the rack in its declared state."""

import os
import signal
import sys
from pathlib import Path

from PySide6 import QtCore
from PySide6.QtWidgets import QApplication

from mesoq.errors import Aborted, InputError
from mesoq.window.banner import describe_station

SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGBREAK")


def application() -> QApplication:
    """The one Qt application of this process."""
    # With the usual 5 ms, each of Qt's calls into Python would wait that long for a busy run.
    sys.setswitchinterval(0.0005)
    if isinstance(running := QApplication.instance(), QApplication):
        return running
    said: list[str] = []

    def instead_of_a_core_dump(kind: QtCore.QtMsgType, _: object, message: str) -> None:
        said.append(message.strip().splitlines()[0] if message.strip() else "")
        if kind == QtCore.QtMsgType.QtFatalMsg:
            print(
                f"mesoq: no window can be opened: {' '.join(said[:2])}", file=sys.stderr, flush=True
            )
            os._exit(InputError.exit_status)

    QtCore.qInstallMessageHandler(instead_of_a_core_dump)
    started = QApplication(["mesoq"])
    QtCore.qInstallMessageHandler(None)
    return started


def show_window(station: Path, procedure: str, follow: Path | None = None) -> None:
    """Open the window, and return when it has closed."""
    describe_station(station)
    qt = application()
    from mesoq.window.main import Window  # after PySide6, so that PyMeasure binds to that Qt

    window = Window(station, procedure, follow)
    received = []

    def stop(number: int, _: object) -> None:
        # An exception raised here would end in Qt, which prints it and goes on.
        received.append(signal.Signals(number).name)
        QtCore.QTimer.singleShot(0, window.quit)

    for number in (getattr(signal, name) for name in SIGNALS if hasattr(signal, name)):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, stop)
    window.show()
    qt.exec()
    if received:
        raise Aborted(f"stopped by {received[0]}")
