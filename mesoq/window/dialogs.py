"""The window's two questions. Enter and Escape both answer no."""

from collections.abc import Callable

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QMessageBox, QWidget

from mesoq.window.job import Job

Button = QMessageBox.StandardButton


def ask_to_start(window: QWidget, sample: str, job: Job, waiting: list[Job]) -> QMessageBox:
    """Show a job's plan, and pass the answer on to it."""
    lines = [sample, *job.monitor.lines[-20:], "", job.monitor.question or ""]

    def answered(answer: Button) -> None:
        for other in waiting:
            other.agreed = answer == Button.YesToAll
        job.monitor.answer(answer in (Button.Yes, Button.YesToAll))

    if waiting:
        lines.append(f"Yes to All also starts the {len(waiting)} now queued, without asking.")
    return _ask(window, "\n".join(lines), answered, Button.YesToAll if waiting else Button.No)


def ask_to_close(window: QWidget, agreed: Callable[[], None]) -> QMessageBox:
    """Ask whether to abort the run and close."""
    text = "A run is going. Abort it, leave the gates as the station declares, and close?"
    return _ask(window, text, lambda answer: agreed() if answer == Button.Yes else None)


def _ask(
    window: QWidget, text: str, answered: Callable[[Button], None], more: Button = Button.No
) -> QMessageBox:
    box = QMessageBox(QMessageBox.Icon.Warning, "mesoq", "", Button.Yes | Button.No | more, window)
    box.setTextFormat(Qt.TextFormat.PlainText)
    box.setText(text)
    box.setDefaultButton(Button.No)
    box.setEscapeButton(Button.No)

    def finished() -> None:
        box.finished.disconnect(finished)  # an answer may close the window, and so this box
        answered(box.standardButton(box.clickedButton()))
        box.deleteLater()

    box.finished.connect(finished)
    return box
