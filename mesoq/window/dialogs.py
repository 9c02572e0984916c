"""The window's two questions. Enter and Escape both answer no."""

from collections.abc import Callable

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QMessageBox, QWidget

from mesoq.window.job import Job

Button = QMessageBox.StandardButton


def ask_to_start(window: QWidget, sample: str, job: Job, waiting: list[Job]) -> QMessageBox:
    """Show a job's plan, and pass the answer on to it."""
    lines = [sample, *job.monitor.lines[-20:], ""]
    lines.append(job.monitor.question or "")
    if waiting:
        lines.append(f"Yes to All also starts the {len(waiting)} now queued, without asking.")

    def answered(answer: Button) -> None:
        for other in waiting:
            other.agreed = answer == Button.YesToAll
        job.monitor.answer(answer in (Button.Yes, Button.YesToAll))

    return _ask(window, "\n".join(lines), Button.YesToAll if waiting else Button.NoButton, answered)


def ask_to_close(window: QWidget, agreed: Callable[[], None]) -> QMessageBox:
    """Ask whether to abort the run and close."""
    text = "A run is going. Abort it, leave the gates as the station declares, and close?"

    def answered(answer: Button) -> None:
        if answer == Button.Yes:
            agreed()

    return _ask(window, text, Button.NoButton, answered)


def _ask(
    window: QWidget, text: str, more: Button, answered: Callable[[Button], object]
) -> QMessageBox:
    box = QMessageBox(QMessageBox.Icon.Warning, "mesoq", "", Button.Yes | Button.No | more, window)
    box.setTextFormat(Qt.TextFormat.PlainText)
    box.setText(text)
    box.setDefaultButton(Button.No)
    box.setEscapeButton(Button.No)

    def finished() -> None:
        box.finished.disconnect(finished)  # an answer may close the window, and so this box
        clicked = box.clickedButton()
        answered(box.standardButton(clicked) if clicked else Button.No)
        box.deleteLater()

    box.finished.connect(finished)
    return box
