"""One seat at one board. It delivers events to the life cycle, and carries out its actions."""

import logging
import math
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Protocol

from mesoq.errors import Aborted, FaultError
from mesoq.instruments.guard import events, lifecycle
from mesoq.instruments.guard.board import Board, record_files
from mesoq.instruments.guard.lifecycle import Action, Duty, Event, Gates, Look, Role
from mesoq.instruments.guard.threads import Callback, Job, Worker, start_thread, wait_for
from mesoq.instruments.notifications import notify

LOOK_S = 0.025
REACH_S = 0.5  # for the instruments to answer while another process has them open
RETRY_S = 0.5  # between attempts to park
_SURVEY_S = 2.0
_FREEING_S = 3.0  # for a process to free instruments that only one may have
_TOUCH_S = 3600.0  # so that no cleaner takes a charge's files for old ones
_LAST_WORDS_S = 60.0  # for a watcher's messages, since nobody waits for it to end
_POSTED_EVENTS = 10
_POSTED_LETTERS = 500
log = logging.getLogger(__name__)


class Hands(Protocol):
    """What a keeper needs of the guard of an open rack."""

    def inherit(self) -> None:
        """Start from what the seat shows of the gates."""

    def survey(self) -> None:
        """Ask each source and interlock, and raise if one does not answer."""

    def halt(self, reason: Exception) -> None:
        """Stop the work."""

    def start_parking(self) -> None:
        """Begin an attempt, unless one is under way."""

    def call_off_parking(self) -> None:
        """End any attempt."""

    def keep_deadlines(self) -> None:
        """Give up on instruments that hang."""


class Keeper:
    """Runs the life cycle in a seat of this process. Only ``deliver`` changes its state.

    If it ``reopens``, it opens the rack from the charge's orders whenever it needs to. Otherwise
    the experiment's own conductor lends it a guard, and closes the instruments.
    """

    def __init__(self, board: Board, role: Role, history: events.EventLog, reopens: bool) -> None:
        self.board = board
        self.events = history
        self.role = role
        self.reopens = reopens
        seats = board.experiment, board.watcher
        self.seat, self._other = reversed(seats) if role is Role.WATCHER else seats
        parks_on_exit = board.about["terms"]["on_exit"] == "park"
        self.state = lifecycle.sit_down(role, parks_on_exit, self.seat.word)
        self.lock = threading.RLock()  # around each step and its actions, none of which waits
        self.guard: Hands | None = None
        self.failure: FaultError | None = None  # why the last attempt to park failed
        self.handovers = 0  # how often it has taken the turn from the other seat
        self._conductor: Any = None
        self._hands = Worker("keeper")
        self._messenger = Worker("messages")
        self._posted = 0  # how many of its events
        self._serving = self.seat.answered  # the request to park that it last took up
        self._duty_since = self._retry_at = self._touch_at = time.monotonic()
        self.awake_until = math.inf  # from then on it gives no sign of life, so the other stands in
        self._is_outage_told = False
        self.seat.is_reaching = False
        self.seat.post(self.state.word)

    @property
    def is_on_duty(self) -> bool:
        """Whether the gates are this seat's to watch and to write to, at this very moment."""
        return lifecycle.may_write(self.state, self._other.word.bit, self.board.requests.dismissed)

    def is_on_duty_since(self, handovers: int) -> bool:
        """Whether it is on duty, and has been ever since ``handovers`` had this count."""
        return self.is_on_duty and self.handovers == handovers

    @property
    def has_let_go(self) -> bool:
        """Whether it has given the gates up, and closes its instruments or has done so."""
        return self.state.duty >= Duty.LETTING_GO

    def deliver(self, event: Event | Look) -> None:
        """Take one step. Its state is posted before anything is done."""
        with self.lock:
            before = self.state
            self.state, actions = lifecycle.step(before, event)
            if self.state.bit != before.bit:
                self.handovers += 1
                if self.role is not Role.OWNER:
                    self.seat.copy(self._other)  # from now on, terminals read this seat
            self.seat.post(self.state.word)
            if self.state.duty is not before.duty:
                self._duty_since = time.monotonic()
            if (before.gates is Gates.IDLE) != (self.state.gates is Gates.IDLE):
                self._messenger.submit(self.board.flush)  # a power cut must not forget it
            for action in actions:
                self._carry_out(action)

    def await_turn(self) -> None:
        """Wait until any stand-in has handed the gates back."""
        wait_for(lambda: self.is_on_duty or self.has_let_go)

    def order(self, event: Event) -> None:
        """Deliver an event of the program, which must not be lost to a stand-in."""
        while True:
            self.await_turn()
            with self.lock:
                if self.is_on_duty or self.has_let_go:
                    return self.deliver(event)

    def without_handover(self, read: Callable[[], float]) -> float:
        """Read a level that is to be written back, and again if a stand-in may have moved it."""
        while True:
            self.await_turn()
            if self.has_let_go:
                raise FaultError("another process has taken the gates over")
            handovers = self.handovers
            level = read()
            if self.is_on_duty_since(handovers):
                return level

    def note(self, **changes: object) -> None:
        """Change the seat's notes, from any thread."""
        with self.lock:
            self.seat.note(**changes)

    def await_parking(self) -> None:
        """Wait for the outcome of a first attempt."""
        wait_for(lambda: self.state.gates is not Gates.PARKING or self.has_let_go)

    def attach(self, guard: Hands) -> None:
        """Take on the guard of a rack that has been opened."""
        self.guard = guard
        if self.role is not Role.OWNER:
            guard.inherit()
            start_thread("survey", partial(self._keep_surveying, guard))

    def parking_ended(self, error: FaultError | None, show: bool = True) -> None:
        """Record the outcome of an attempt to park, and deliver it."""
        with self.lock:
            if not error:
                self.events.record("parked", "The gates are parked.")
            elif not self.failure:
                where = self.board.spelt()
                self.alarm("could_not_park", f"{error}. The gates: {where}.", show)
            self.failure = error
            self.seat.note(failure=str(error or ""))
            self._retry_at = time.monotonic() + RETRY_S
            self.deliver(Event.FAILED if error else Event.PARKED)

    def alarm(self, kind: str, message: str, show: bool = True) -> None:
        """Record an event that the lab must hear of, wherever its people are."""
        sample = self.board.about["sample"]
        self.events.record(kind, message)
        if show:
            self.events.say(f"{sample}: {message}" if self.reopens else message)
        self._messenger.submit(partial(notify, f"{sample}: {kind.replace('_', ' ')}", message))

    def run(self, before_leaving: Callback = lambda: None) -> None:
        """Look at the board again and again, until the seat is closed; then leave it."""
        while self.state.duty is not Duty.CLOSED:
            before = self.state
            self.seat.beat = min(time.monotonic(), self.awake_until)
            try:
                with self.lock:
                    self._post_events()
                    self._answer_terminals()
                    self._deliver_deadlines()
                    self._look()
                if guard := self.guard:
                    guard.keep_deadlines()
            except Exception:  # whatever it was, the gates need the next look
                log.exception("The keeper of the gates stumbled")
            if self.state == before:
                time.sleep(LOOK_S)
        self._post_events()
        self._messenger.wait(_LAST_WORDS_S if self.role is Role.WATCHER else events.FLUSH_S)
        before_leaving()
        self.seat.stand_up()
        self._messenger.stop()
        self._hands.stop()

    def _look(self) -> None:
        board = self.board
        presence = self._other.presence()  # first, since a dead process's word is final
        is_asked = board.requests.park > board.answered
        self.deliver(Look(presence, self._other.word, is_asked, board.requests.dismissed))

    def _deliver_deadlines(self) -> None:
        now = time.monotonic()
        is_contested = not self.seat.is_reaching and self._other.word.duty is not Duty.STANDBY
        if now > self._duty_since + REACH_S and (self.state.duty is Duty.OPENING or is_contested):
            self.deliver(Event.UNREACHED)
        # A driver that will not close holds up no handover.
        closing_s = REACH_S if self.board.about["takes_two_clients"] else _FREEING_S
        if now > self._duty_since + closing_s:
            self.deliver(Event.DISCONNECTED)
        if now > self._retry_at or self.state.gates is Gates.PARKING:
            self.deliver(Event.RETRY)
        if now > self._touch_at:
            self._touch_at = now + _TOUCH_S
            for path in record_files(self.board.path):
                with suppress(OSError):
                    os.utime(path)

    def _answer_terminals(self) -> None:
        board = self.board
        if not self.is_on_duty:
            return
        if board.requests.park > max(board.answered, self._serving):
            self._serving = board.requests.park
            self.events.record("stopped", "`mesoq park` stopped the work.")
            if self.guard:
                self.guard.halt(Aborted("the work was stopped by `mesoq park`"))
            self.deliver(Event.PARK)
        elif self.state.gates is not Gates.PARKING:
            self.seat.answered = self._serving

    def _post_events(self) -> None:
        if new := self.events.events[self._posted :]:
            self._posted += len(new)
            latest = [*self.seat.events(), *new][-_POSTED_EVENTS:]
            self.seat.note(events=[(e.time, e.kind, e.message[:_POSTED_LETTERS]) for e in latest])
            if self.role is not Role.OWNER:
                self._messenger.submit(partial(self._record_in_run, new))

    def _record_in_run(self, new: list[events.Event]) -> None:
        notes = self.board.experiment.notes
        if notes.get("run") and notes.get("recorder"):
            module = notes["recorder"].partition(":")[0]
            if module not in sys.modules:  # its imports must slow neither opening nor parking
                time.sleep(1.0)
                self.await_parking()
            resolve_name(notes["recorder"])(Path(notes["run"]), [e.as_json() for e in new])

    def _carry_out(self, action: Action) -> None:
        """What may wait for an instrument goes to one thread, which keeps the order."""
        match action:
            case Action.PREPARE if self.reopens and self.board.about["takes_two_clients"]:
                self._hands.submit(self._open)
            case Action.PREPARE:
                self.deliver(Event.UNREACHED)
            case Action.OPEN if self.role is not Role.OWNER:
                self._hands.submit(self._open)
            case Action.INHERIT:
                self._inherit()
            case Action.PARK:
                self._retry_at = time.monotonic() + RETRY_S
                self._hands.submit(self._park)
            case Action.CALL_OFF if self.guard:
                self.guard.call_off_parking()
            case Action.WAKE if self._other.wake():
                message = "The rack could not be reached past a suspended process, so it was woken."
                self.events.record("watcher", message)
            case Action.REPORT_DEATH:
                command = self._other.notes.get("command")
                where = self.board.spelt()
                message = f"`{command}` died with live gates ({where}); a watcher took over."
                self.alarm("watcher", message)
            case Action.DISMISS:
                self.board.requests.dismiss()
            case Action.DISCONNECT if self.reopens:
                self._hands.submit(self._disconnect)

    def _inherit(self) -> None:
        other = self._other
        if self.role is Role.OWNER:
            happened = [event for event in other.events() if event not in self.events.events]
            if not (reason := stop_reason(happened, "while this process was suspended")):
                return
            for event in happened:
                self.events.tell(event.kind, event.message, event.time)
            assert self.guard
            self.guard.halt(reason)
            self.seat.copy(other)
            return self._hands.submit(self.guard.inherit)
        other.let_finish_writing()
        self.seat.copy(other)

    def _open(self) -> None:
        if self.guard:
            return self.guard.inherit()
        while self.reopens and not self.has_let_go:
            try:
                self._conductor = conductor_opener(self.board)(self)
                return self.attach(self._conductor._guard)
            except Exception as error:  # a backend of the user's own raises what it likes
                self._note_survey(error)
                if self.is_on_duty and self.state.gates is Gates.PARKING:
                    self.parking_ended(FaultError(f"COULD NOT PARK: {error}"))
            time.sleep(RETRY_S)

    def _park(self) -> None:
        with self.lock:
            if self.guard and self.state.gates in lifecycle.UNPARKED and self.is_on_duty:
                self.guard.start_parking()

    def _disconnect(self) -> None:
        self.guard = None
        self.seat.is_reaching = False
        conductor = self._conductor
        self._conductor = None

        def close() -> None:
            if conductor:
                # A last step that is cut off would hold up the next keeper for its whole lifetime.
                wait_for(lambda: not self.seat.is_writing(), REACH_S)
                conductor.close()
            self.deliver(Event.DISCONNECTED)

        start_thread("closing", close)  # it may hang, and the next opening must not wait for it

    def _keep_surveying(self, guard: Hands) -> None:
        """Read the rack, to show it and to say when it has gone or come back."""
        while self.guard is guard:
            survey = Job(guard.survey)
            survey.run()
            if self.guard is guard:
                self._note_survey(survey.error)
            time.sleep(RETRY_S if survey.error else _SURVEY_S)

    def _note_survey(self, error: BaseException | None) -> None:
        self.seat.is_reaching = not error
        self.deliver(Event.UNREACHED if error else Event.REACHED)
        if self.is_on_duty and self._is_outage_told != bool(error):
            self._is_outage_told = bool(error)
            outage = f"The rack cannot be reached ({error}). mesoq keeps trying."
            self.alarm("outage", outage if error else "The rack answers again.")


def conductor_opener(board: Board) -> Callable[[Keeper], Any]:
    """Import a charge's backend and drivers. The result opens its rack, as it stood."""
    from mesoq.instruments.station.file import StationFile
    from mesoq.instruments.station.loading import StationEntry, class_named
    from mesoq.instruments.station.qcodes_internals import construct_unlisted

    orders = board.orders()
    sys.path += [entry for entry in orders["search_path"] if entry not in sys.path]
    kind = class_named(orders["backend"], StationEntry)
    for module in orders["drivers"]:
        with suppress(Exception):  # opening the rack will say what is missing
            import_module(module)
    station = StationFile.of(orders, Path(board.about["station"]))
    arguments = orders["settings"] | {"station": station, "tolerant": True}
    return lambda keeper: construct_unlisted(kind, "keeper", arguments | {"keeper": keeper})


def stop_reason(happened: list[events.Event], when: str) -> Exception | None:
    """What another keeper's events mean for the work: a trip, an order to park, or nothing."""
    from mesoq.instruments.guard.interlocks import Tripped

    for event in reversed(happened):
        why = f"{when}: {event.message.rstrip('.')}"
        if event.kind == "trip":
            return Tripped(why, "hold" if why.endswith("hold") else "park")
        if event.kind == "stopped":
            return Aborted(why)
    return None
