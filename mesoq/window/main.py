"""The window: PyMeasure's manager, worker and browser around mesoq's runs."""

from pathlib import Path
from typing import Any

from pymeasure.display.windows import ManagedWindowBase
from pymeasure.experiment import Procedure
from PySide6.QtCore import QTimer, QUrl
from PySide6.QtGui import QCloseEvent, QDesktopServices
from PySide6.QtWidgets import QFileDialog, QMessageBox, QPushButton

from mesoq.errors import InputError
from mesoq.procedures.base import Experiment
from mesoq.procedures.folder import REPORT
from mesoq.window import dialogs
from mesoq.window.banner import describe_station
from mesoq.window.controls import Controls
from mesoq.window.job import Job, NoFile
from mesoq.window.layout import arrange, show_row
from mesoq.window.parts import ALARM, plain_label
from mesoq.window.rack import RackPanel
from mesoq.window.view import RunView

REFRESH_MS = 100


class Window(ManagedWindowBase):  # type: ignore[misc]
    """One run at a time, since they share a rack. An abort or a failure holds the queue."""

    def __init__(
        self, station: Path, procedure: str = "digits", follow: Path | None = None
    ) -> None:
        self.rack = RackPanel(station)
        self.followed = follow
        self._seen_on_rack = ""
        self.station = station
        self.view = RunView()
        self.controls = Controls(procedure)
        self.banner = plain_label()
        self.message = plain_label()
        self.message.setStyleSheet(f"color: {ALARM}")
        self.dry_run_button = QPushButton("Dry run")
        self.continue_button = QPushButton("Continue queue")
        self.report_button = QPushButton("Open report")
        self.follow_button = QPushButton("Follow a folder…")
        self.dialog: QMessageBox | None = None
        self._held = self._stopping = self._closing = False
        super().__init__(Job, enable_file_input=False, log_channel=__name__)

    def _setup_ui(self) -> None:
        self.procedure_class = Procedure  # the forms are the controls', one for each procedure
        super()._setup_ui()
        self.manager.port = None  # PyMeasure would publish on every network interface
        self.manager._start_on_add = self.manager._is_continuous = False  # `_go_on` decides
        self.manager.failed.connect(self.abort_returned)

    def _layout(self) -> None:
        arrange(self)
        self._show_station()
        for button, action in (
            (self.dry_run_button, lambda: self.queue(dry_run=True)),
            (self.continue_button, self.resume),
            (self.report_button, self._open_report),
            (self.follow_button, self.choose_folder_to_follow),
            (self.rack.park_button, self.park),
        ):
            button.clicked.connect(action)
        self.browser.itemClicked.connect(lambda: setattr(self, "followed", None))
        self._timer = QTimer(self, interval=REFRESH_MS)
        self._timer.timeout.connect(self.refresh)
        self._timer.start()

    def jobs(self) -> list[Job]:
        """The entries of the queue."""
        return [entry.procedure for entry in self.manager.experiments.queue]

    def _waiting(self) -> list[Job]:
        return [job for job in self.jobs() if job.status == Procedure.QUEUED]

    def make_procedure(self) -> Experiment:
        """The procedure that the form describes."""
        return self.controls.form.get_procedure()

    def queue(self, procedure: Experiment | None = None, dry_run: bool = False) -> None:
        """Add a run, by default the one that the form describes."""
        try:
            procedure = procedure or self.make_procedure()
            procedure.checked_settings()
        except InputError as error:
            self.message.setText(str(error))
            return
        self._add(Job(procedure, self.station, self.controls.folder, dry_run))
        if not dry_run:
            self.controls.out.clear()  # a folder takes one run

    def choose_folder_to_follow(self) -> None:
        """Ask for a run folder, and show that run instead of the selected one."""
        if folder := QFileDialog.getExistingDirectory(self, "The run to follow"):
            self.followed = Path(folder)

    def open_experiment(self) -> None:
        """Ask for a run folder, and queue its resumption."""
        if folder := QFileDialog.getExistingDirectory(self, "The run to finish"):
            self._add(Job(Path(folder), self.station))

    def _open_report(self) -> None:
        """Or the folder of a run that has none yet."""
        if (job := self.selected()) and (folder := job.monitor.folder):
            report = folder / REPORT
            QDesktopServices.openUrl(QUrl.fromLocalFile(report if report.is_file() else folder))

    def _add(self, job: Job) -> None:
        self.message.clear()
        self.manager.queue(self.new_experiment(NoFile(job)))
        self._go_on()

    def _go_on(self) -> None:
        busy = self.manager.is_running() or self._held or self.rack.is_parking
        if not busy and self._waiting():
            self._show_station()  # each run reads the file anew
            self.followed = None
            self.rack.said = ""
            self.manager.next()
            self.browser.setCurrentItem(self.manager.running_experiment().browser_item)
        self.refresh()

    def park(self) -> None:
        """Stop whichever run holds the rack, park the gates, and hold the queue."""
        self.rack.park()
        self._held = bool(self._waiting())
        self._ask_again()
        self._stop()

    def _stop(self) -> None:
        if self.dialog is not None:
            self.dialog.reject()
        self.abort()

    def abort(self) -> None:
        """Stop the running job, and hold the queue."""
        if self.manager.is_running():
            self._held = self._stopping = True
            self.manager.abort()

    def resume(self) -> None:
        """Go on with a queue that was held."""
        self._held = False
        self._go_on()

    def queued(self, experiment: Any) -> None:
        """Nothing: ``refresh`` sets the buttons that PyMeasure would set here."""

    def running(self, experiment: Any) -> None:
        """Nothing, as for ``queued``."""

    def finished(self, experiment: Any) -> None:
        """Start the next job, or close if that was asked for."""
        self._stopping = False
        self._held &= bool(self._waiting()) or self._closing
        self._go_on()
        if self._closing:
            self.close()

    def abort_returned(self, experiment: Any) -> None:
        """Hold the queue after an abort or a failure, and show the cause."""
        self._held = True
        self._ask_again()
        self.message.setText(experiment.procedure.ending)
        self.finished(experiment)

    def clear_experiments(self) -> None:
        """Take the selected entries off the list, but never the running one, nor any folder."""
        for item in self.browser.selectedItems():
            entry = self.manager.experiments.with_browser_item(item)
            if entry is not self.manager._running_experiment:
                self.manager.remove(entry)
        self._held &= bool(self._waiting()) or self._stopping

    def selected(self) -> Job | None:
        """The job whose row is selected."""
        entry = self.manager.experiments.with_browser_item(self.browser.currentItem())
        return entry.procedure if entry else None

    def refresh(self) -> None:
        """Bring every part up to date, at a cost that does not grow with the run."""
        running = self.manager.is_running()
        for entry in self.manager.experiments.queue:
            show_row(entry.browser_item, entry.procedure, self._stopping)
        job = self.selected()
        self.rack.refresh()
        if (run := self.rack.status.run) != self._seen_on_rack:
            self._seen_on_rack = run
            if run and Path(run) not in [ours.monitor.folder for ours in self.jobs()]:
                self.followed = Path(run)  # another process has started it
                self.rack.said = ""
        monitor = job.monitor if job and not self.followed else None
        self.view.follow(monitor, monitor.folder if monitor else self.followed)
        self.abort_button.setEnabled(running and not self._stopping)
        self.continue_button.setEnabled(bool(self._waiting()) and not running)
        self.report_button.setEnabled(bool(job and job.monitor.folder))
        if running and self.dialog is None:
            job = self.manager.running_experiment().procedure
            if job.monitor.question and not self._stopping:
                sample = self.banner.text().partition("\n")[0]
                self._open(dialogs.ask_to_start(self, sample, job, self._waiting()))

    def _open(self, dialog: QMessageBox) -> None:
        self.dialog = dialog
        dialog.finished.connect(lambda: setattr(self, "dialog", None))
        dialog.open()

    def _ask_again(self) -> None:
        """A yes given in advance does not outlast a fault, an abort or another sample."""
        for job in self.jobs():
            job.agreed = False

    def _show_station(self) -> None:
        try:
            text, hardware = describe_station(self.station)
        except InputError as error:
            text = str(error)
            hardware = True
        if text != self.banner.text():
            self._ask_again()
        self.rack.setVisible(hardware)
        colour = "#ffdca8" if hardware else "#dcecf7"
        self.banner.setText(text)
        self.banner.setStyleSheet(f"background: {colour}; color: black; padding: 6px")

    def quit(self, evt: object = None) -> None:
        """Stop the run, and close once it has left the rack in its declared state."""
        self._held = self._closing = True
        self._stop()
        self.close()

    def closeEvent(self, event: QCloseEvent) -> None:
        """Close at once if no run is going, and else ask."""
        busy = self.manager.is_running()
        event.setAccepted(not busy)
        if busy and not self._closing and self.dialog is None:
            self._open(dialogs.ask_to_close(self, self.quit))
        if not busy:
            self._timer.stop()
            self.rack.stop_polling()
            self.view.follow(None, None)
