"""The window's two questions. Enter and Escape both answer no."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from pymeasure.experiment import Procedure
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QMessageBox

from mesoq.window.job import Job

if TYPE_CHECKING:
    from mesoq.window.main import Window

Button = QMessageBox.StandardButton


def ask_to_start(window: "Window", job: Job) -> None:
    waiting = window.jobs(Procedure.QUEUED)
    lines = [window.banner.text().partition("\n")[0], *job.monitor.lines[-20:], ""]
    lines.append(job.monitor.question or "")
    if waiting:
        lines.append(f"Yes to All also starts the {len(waiting)} now queued, without asking.")

    def answered(answer: Button) -> None:
        for other in waiting:
            other.agreed = answer == Button.YesToAll
        job.monitor.answer(answer in (Button.Yes, Button.YesToAll))

    _ask(window, "\n".join(lines), Button.YesToAll if waiting else Button.NoButton, answered)


def ask_to_close(window: "Window") -> None:
    text = "A run is going. Abort it, leave the gates as the station declares, and close?"

    def answered(answer: Button) -> None:
        if answer == Button.Yes:
            window.quit()

    _ask(window, text, Button.NoButton, answered)


def _ask(window: "Window", text: str, more: Button, answered: Callable[[Button], object]) -> None:
    box = QMessageBox(QMessageBox.Icon.Warning, "mesoq", "", Button.Yes | Button.No | more, window)
    box.setTextFormat(Qt.TextFormat.PlainText)
    box.setText(text)
    box.setDefaultButton(Button.No)
    box.setEscapeButton(Button.No)

    def finished() -> None:
        window.dialog = None
        clicked = box.clickedButton()
        answered(box.standardButton(clicked) if clicked else Button.No)
        box.deleteLater()

    box.finished.connect(finished)
    window.dialog = box
    box.open()
