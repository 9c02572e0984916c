"""A user's hands: real clicks and keys on a real window."""

import os
import time

from PySide6.QtCore import QEventLoop, Qt, QTimer
from PySide6.QtTest import QTest

from mesoq.window.application import application


def open_window(station, procedure):
    os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
    application()
    from mesoq.window.main import Window

    window = Window(station, procedure)
    window.show()
    return window


def click(button):
    assert button.isEnabled() and button.isVisible()
    QTest.mouseClick(button, Qt.MouseButton.LeftButton)


def fill(window, procedure, /, **texts):
    window.controls.procedure.setCurrentText(procedure)
    for name, text in texts.items():
        field = window.controls.out if name == "out" else window.controls.form.fields[name]
        field.selectAll()
        QTest.keyClicks(field, str(text))


def until(condition, seconds=600):
    """Run Qt's loop. QTest.qWait would hold the interpreter's lock, and starve the run."""
    deadline, loop = time.monotonic() + seconds, QEventLoop()
    while not condition():
        assert time.monotonic() < deadline, "the window never got there"
        QTimer.singleShot(10, loop.quit)
        loop.exec()


def until_idle(window):
    until(lambda: not window.manager.is_running())
    window.refresh()


def answer(window, button):
    until(lambda: window.dialog is not None)
    text = window.dialog.text()
    click(window.dialog.button(button))
    return text


def statuses(window):
    window.refresh()
    return [entry.browser_item.text(3) for entry in window.manager.experiments.queue]
