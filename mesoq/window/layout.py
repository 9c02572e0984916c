"""Where the window's parts stand, and what a row of the queue shows."""

from typing import Any

from pymeasure.experiment import Procedure
from PySide6.QtCore import Qt, QUrl
from PySide6.QtGui import QDesktopServices
from PySide6.QtWidgets import QGridLayout, QHBoxLayout, QPushButton, QSplitter, QWidget

from mesoq.procedures.folder import REPORT
from mesoq.window.job import Job


def arrange(window: Any) -> None:
    """Lay out the parts of the main window, and rename or hide those of PyMeasure's."""
    window.setWindowTitle("mesoq")
    window.inputs.hide()
    buttons = QHBoxLayout()
    listing = window.browser_widget
    window.dry_run_button = _button("Dry run", lambda: window.queue(dry_run=True))
    window.continue_button = _button("Continue queue", window.resume)
    window.report_button = _button("Open report", lambda: _open(window.selected()))
    window.follow_button = _button("Follow a folder…", window.choose_folder_to_follow)
    for button in (window.queue_button, window.dry_run_button, window.abort_button):
        buttons.addWidget(button)
    listing.show_button.hide()
    listing.hide_button.hide()
    listing.clear_button.setText("Remove from list")
    listing.clear_button.setEnabled(True)
    listing.open_button.setText("Resume a folder…")
    row = listing.layout().itemAt(0).layout()
    row.insertWidget(0, window.follow_button)
    row.insertWidget(0, window.report_button)
    row.insertWidget(0, window.continue_button)

    browser = window.browser
    browser.setSortingEnabled(False)  # the list is the order in which they run
    browser.setContextMenuPolicy(Qt.ContextMenuPolicy.NoContextMenu)
    browser.setHeaderLabels(["", "Run", "Progress", "Status"])
    browser.setColumnHidden(0, True)
    browser.setColumnWidth(1, 260)
    for label in (window.banner, window.message):
        label.setTextFormat(Qt.TextFormat.PlainText)
        label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        label.setWordWrap(True)
    window.message.setStyleSheet("color: #c23b00")

    right = QSplitter(Qt.Orientation.Vertical)
    right.addWidget(window.view)
    right.addWidget(listing)
    right.setSizes([520, 160])
    window.setCentralWidget(QWidget())
    grid = QGridLayout(window.centralWidget())
    grid.addWidget(window.banner, 0, 0, 1, 3)
    grid.addWidget(window.controls, 1, 0)
    grid.addWidget(window.message, 2, 0)
    grid.addLayout(buttons, 3, 0)
    grid.addWidget(right, 1, 1, 3, 1)
    grid.addWidget(window.rack, 1, 2, 3, 1)
    grid.setColumnStretch(1, 1)
    grid.setRowStretch(1, 1)
    window.resize(1320, 760)


def show_row(item: Any, job: Job, stopping: bool) -> None:
    """Show a job's status and progress in its row of the queue."""
    monitor = job.monitor
    status = item.status_label[job.status]
    if job.status == Procedure.RUNNING:
        stages = list(monitor.stages)
        if stages:
            status = "; ".join(map(str, stages))
            item.setProgress(100 * stages[0].done / max(1, stages[0].total))
        status = "Waiting for your answer" if monitor.question else status
        status = "Stopping" if stopping else status
    elif job.ending or monitor.folder:
        status += f": {job.ending or (monitor.folder and monitor.folder.name)}"
    item.setText(3, status)


def _button(text: str, action: Any) -> QPushButton:
    button = QPushButton(text)
    button.clicked.connect(lambda: action())
    return button


def _open(job: Job | None) -> None:
    """The report, or the folder of a run that has none yet."""
    if job and (folder := job.monitor.folder):
        report = folder / REPORT
        QDesktopServices.openUrl(QUrl.fromLocalFile(report if report.is_file() else folder))
