"""Where the window's parts stand, and what a row of the queue shows."""

from typing import Any

from pymeasure.experiment import Procedure
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QGridLayout, QHBoxLayout, QWidget

from mesoq.window.job import Job
from mesoq.window.parts import split


def arrange(window: Any) -> None:
    """Lay out the parts of the main window, and rename or hide those of PyMeasure's."""
    listing = window.browser_widget
    for unused in (window.inputs, listing.show_button, listing.hide_button):
        unused.hide()
    listing.clear_button.setText("Remove from list")
    listing.clear_button.setEnabled(True)
    listing.open_button.setText("Resume a folder…")
    for button in (window.follow_button, window.report_button, window.continue_button):
        listing.layout().itemAt(0).layout().insertWidget(0, button)
    buttons = QHBoxLayout()
    for button in (window.queue_button, window.dry_run_button, window.abort_button):
        buttons.addWidget(button)

    browser = window.browser
    browser.setSortingEnabled(False)  # the list is the order in which they run
    browser.setContextMenuPolicy(Qt.ContextMenuPolicy.NoContextMenu)
    browser.setHeaderLabels(["", "Run", "Progress", "Status"])
    browser.hideColumn(0)
    browser.setColumnWidth(1, 260)

    window.setCentralWidget(QWidget())
    grid = QGridLayout(window.centralWidget())
    grid.addWidget(window.banner, 0, 0, 1, 3)
    grid.addWidget(window.controls, 1, 0)
    grid.addWidget(window.message, 2, 0)
    grid.addLayout(buttons, 3, 0)
    grid.addWidget(split(window.view, listing), 1, 1, 3, 1)
    grid.addWidget(window.rack, 1, 2, 3, 1)
    grid.setColumnStretch(1, 1)
    grid.setRowStretch(1, 1)
    window.setWindowTitle("mesoq")
    window.resize(1320, 760)


def show_row(item: Any, job: Job, stopping: bool) -> None:
    """Show a job's status and progress in its row of the queue."""
    monitor = job.monitor
    status = item.status_label[job.status]
    if job.status == Procedure.RUNNING:
        if stages := list(monitor.stages):
            status = "; ".join(map(str, stages))
            item.setProgress(100 * stages[0].done / max(1, stages[0].total))
        if stopping or monitor.question:
            status = "Stopping" if stopping else "Waiting for your answer"
    elif detail := job.ending or (monitor.folder and monitor.folder.name):
        status += f": {detail}"
    item.setText(3, status)
