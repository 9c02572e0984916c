"""An experiment's hold on a rack: its locks, the charges that it keeps, and its watcher."""

import getpass
import math
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from mesoq.errors import InputError
from mesoq.files import Json
from mesoq.instruments.guard.board import (
    Board,
    damage_report,
    find_boards,
    is_record_of,
    linked,
    record_files,
)
from mesoq.instruments.guard.earlier import EarlierRack, earlier_racks
from mesoq.instruments.guard.events import EventLog
from mesoq.instruments.guard.guard import Guard
from mesoq.instruments.guard.keeper import Keeper, conductor_opener, stop_reason
from mesoq.instruments.guard.launcher import Launcher
from mesoq.instruments.guard.lifecycle import UNPARKED, Duty, Event, Gates, Presence, Role
from mesoq.instruments.guard.lock import InUse, claim, is_locked
from mesoq.instruments.guard.signals import holding_signals
from mesoq.instruments.guard.threads import start_thread, wait_for

PATIENCE_S = 60.0  # for a watcher to get ready, on a busy computer
_TAKE_BACK_S = 15.0  # for sources that answered the watcher to answer this process
_CONNECTING_S = 3.0  # for a backend that cannot share its instruments to open them
_WATCHER_CHECK_S = 0.1
_PARKED_WITHIN_V = 1e-4  # the coarsest usual rounding of a source
_WAY_OUT = "`mesoq park` parks them, and `mesoq release` lets them go"


class Custody:
    """Whoever has a source keeps every charge on it, each under that charge's own terms.

    The conductor's own charge begins at its first write, and replaces the earlier ones on the
    same wires.
    """

    def __init__(self, events: EventLog) -> None:
        self._about: Json = _this_process()
        self._events = events
        self._locks = ExitStack()
        self._keepers: list[Keeper] = []
        self._threads: list[threading.Thread] = []
        self._guards: list[Guard] = []  # on the conductor's own connections; its own comes first
        self._replaced: list[Board] = []
        self._launcher = Launcher(events)

    @property
    def _guard(self) -> Guard:
        return self._guards[0]

    def open(self, about: Json) -> None:
        """Lock the rack that ``about`` describes, and keep its charges, before all else."""
        self._about |= about
        self._wires = list(about["wires"].values())
        resources = set(about["resources"])
        self._claim(resources)
        boards, damaged = find_boards()
        for path in damaged:
            is_kept = any(map(is_locked, filter(Path.exists, record_files(path))))
            if is_kept and is_record_of(path, resources):
                raise InUse(f"a process keeps this rack. {damage_report(path)}")
            self._events.tell("unwatched", damage_report(path))
        # One that has lost its watcher may be of another sample by now, so it is only named.
        charges = linked((b for b in boards if b.is_live and b.watcher.is_taken), resources)
        self._claim(set().union(*(board.resources for board in charges)) - resources)
        self._replaced = [board for board in boards if board.wires.intersection(self._wires)]
        for board in self._replaced:
            if news := board.news():
                self._events.tell("watcher", f"Before this: {news}")
            if not board.is_live:
                board.requests.dismiss()
        reached = [board for board in charges if board.watcher.is_reaching]
        for board in charges:
            self._adopt(board)
        wait_for(lambda: all(keeper.state.duty >= Duty.KEEPING for keeper in self._keepers))
        self._require_reach(reached)
        for keeper in self._keepers_of_replaced():
            if keeper.guard and keeper.state.gates is Gates.PARKING:
                self._events.say("Waiting for the gates to be parked.")
                keeper.await_parking()

    def guard(self, about: Json, orders: Json | None, build: Callable[[Keeper], Guard]) -> Guard:
        """The guard of the conductor, once it is connected."""
        board = Board.create(self._about | about, orders)
        self._about = board.about
        self._sit_down(board, Role.OWNER, self._events, reopens=False)
        for keeper in reversed(self._keepers):
            if not keeper.reopens:
                self._guards.append(build(keeper))
                keeper.attach(self._guards[-1])
                keeper.awake_until = math.inf
        start_thread("watcher's watch", self._keep_a_watcher)
        return self._guard

    def take_charge(self, event: Event) -> None:
        """Deliver the event by which the conductor's own guard takes the gates in its care."""
        earlier = self._keepers_of_replaced()
        for keeper in earlier:
            if event is Event.PARK:
                keeper.order(event)  # under the limits that they went live with
            keeper.await_parking()
            if event is Event.PARK and keeper.failure:
                raise keeper.failure
        if event is Event.STAY and any(keeper.board.is_live for keeper in earlier):
            return
        if event is Event.WRITE:
            self._require_succession(earlier)
        self._guard.keeper.order(event)
        self._replace()
        if why := self._about["why_no_watcher"]:
            self._launcher.give_up(why)
        self._provide_watcher()

    @holding_signals()
    def hand_over(self) -> None:
        """Keep the gates until a watcher is ready for them, and then stop guarding."""
        for keeper in self._keepers_of_replaced() if self._guards else ():
            movers = keeper.board.about["outputs"].keys() - keeper.board.about["park"]
            for name, (value, _) in self._guard.keeper.seat.values().items():
                if name in movers and math.isfinite(value):
                    keeper.seat.show_axis(name, value)  # a magnet moves without a new charge
        deadline = time.monotonic() + PATIENCE_S
        while waiting := [k for k in self._keepers if not k.has_let_go]:
            self._provide_watcher()
            is_late = time.monotonic() > deadline
            is_changing = any(keeper.board.has_retiring_watcher for keeper in waiting)
            for keeper in waiting:
                keeper.awake_until = math.inf
                if is_late or not is_changing:
                    self._ask_to_close(keeper)
                if is_late or not self._launcher.may_come(keeper.board):
                    keeper.deliver(Event.ABANDON)
            time.sleep(0.005)
        for guard in self._guards:
            guard.stand_down()

    @holding_signals()
    def close(self) -> None:
        """Once the conductor's instruments are closed: leave the seats, and unlock the rack."""
        with self._locks:
            self.hand_over()
            for keeper, thread in zip(self._keepers, self._threads, strict=True):
                if not keeper.reopens:
                    keeper.deliver(Event.DISCONNECTED)
                thread.join()
                wait_for(partial(_is_handed_over, keeper.board))
                if keeper.role is Role.GUEST:
                    keeper.events.close()
                if keeper.role is Role.OWNER or keeper.board in self._replaced:
                    self._tell_who_keeps(keeper.board)
            if not any(keeper.board.is_live for keeper in self._keepers):
                self._launcher.end()
        self._keepers.clear()  # Windows removes no file that is still mapped
        find_boards()  # which removes those that have ended

    def _claim(self, resources: set[str]) -> None:
        opened = [board for board in find_boards()[0] if board.experiment.is_taken]
        racks: list[Board | EarlierRack] = [*opened, *earlier_racks()]
        for rack in racks:
            for resource in resources & rack.resources:
                raise InUse(
                    f"{resource} is in use by another mesoq process or conductor: {rack.holder()}; "
                    f"`mesoq status --station {rack.about['station'] or 'FILE'}` shows it, and "
                    "`mesoq park` stops it"
                )
        for resource in sorted(resources):
            self._locks.enter_context(claim(resource))

    def _adopt(self, board: Board) -> None:
        """A backend that cannot share its instruments lends its guard, on equal terms only."""
        reopens = board.about["shares_instruments"] and self._about["shares_instruments"]
        changes = [] if reopens else list(_changes(board.about["terms"], self._about["terms"]))
        if board.about["orders"] and not changes:
            if reopens:
                conductor_opener(board)  # whatever it lacks is said while the watcher still keeps
            self._sit_down(board, Role.GUEST, EventLog(), reopens)
        else:
            why = "; ".join(changes[:4]) or f"they are {board.about['user']}'s"
            raise InUse(
                f"gates are live ({board.spelt()}) with {board.holder()}, and this conductor "
                f"cannot take them over: {why}; {_WAY_OUT}"
            )

    def _require_reach(self, reached: list[Board]) -> None:
        """The watcher gets back a charge that it could keep, and this process cannot in time."""
        for keeper in self._keepers:
            if not keeper.reopens:  # it has no guard until the conductor is connected
                keeper.awake_until = time.monotonic() + _CONNECTING_S
        owing = [keeper for keeper in self._keepers if keeper.reopens and keeper.board in reached]
        if not wait_for(lambda: not any(map(_keeps_blindly, owing)), _TAKE_BACK_S):
            raise InUse(f"the live gates' sources do not answer; {_WAY_OUT}")

    def _sit_down(self, board: Board, role: Role, events: EventLog, reopens: bool) -> None:
        wait_for(board.experiment.sit_down)  # somebody may just be asking who sits there
        board.experiment.note(**_this_process())
        keeper = Keeper(board, role, events, reopens)
        self._threads.append(start_thread("keeper", keeper.run))
        self._keepers.append(keeper)

    def _keepers_of_replaced(self) -> list[Keeper]:
        return [keeper for keeper in self._keepers if keeper.board in self._replaced]

    def _require_succession(self, earlier: list[Keeper]) -> None:
        """Refuse a write that would leave a live gate without a keeper, and say what it changes."""
        for keeper in earlier:
            if not keeper.board.is_live:
                self._replaced.remove(keeper.board)
                if reason := stop_reason(keeper.events.events, "since this rack was opened"):
                    raise reason
            elif why := self._about["why_no_watcher"]:
                raise InputError(
                    f"the live gates would lose their watcher, since {why}; {_WAY_OUT}"
                )
        charges = [board for board in self._replaced if board.is_live]
        for board in charges:
            if lacking := self._lacking(board):
                raise InputError(
                    f"this station lacks {', '.join(lacking)}, which went live together with its "
                    f"gates ({board.spelt()}); {_WAY_OUT}"
                )
        for board in charges:
            if changes := "; ".join(_changes(board.about["terms"], self._about["terms"])):
                self._events.tell("protection", f"The live gates' protection changes: {changes}.")

    def _lacking(self, board: Board) -> list[str]:
        outputs = board.keeper.outputs()
        return [
            name
            for name, wire in board.about["wires"].items()
            if wire not in self._wires
            and not abs(outputs[name].known - board.about["park"][name]) < _PARKED_WITHIN_V
        ]

    def _replace(self) -> None:
        """End the earlier charges, and wait for whatever write they still have on its way."""
        while self._replaced:
            board = self._replaced.pop()
            if board.is_live and not self._lacking(board):
                board.requests.dismiss()
                for name, output in board.keeper.outputs().items():
                    wire = board.about["wires"].get(name)
                    if output.is_on_its_way and wire in self._wires:
                        self._guard.motion.inherit(self._wires.index(wire), output)

    def _ask_to_close(self, keeper: Keeper) -> None:
        if keeper.role is not Role.OWNER:
            return keeper.deliver(Event.CLOSE)
        guard = self._guard
        is_let_go = self._about["terms"]["on_exit"] == "hold"
        is_wanted = guard.are_live and self._about["orders"] and not is_let_go
        with keeper.lock:
            had_charge = guard.has_charge
            keeper.deliver(Event.CLOSE if is_wanted or keeper.seat.is_writing() else Event.RELEASE)
            is_expected = is_let_go and guard.stays_by_request
            if had_charge and not guard.has_charge and guard.are_live and not is_expected:
                held = f"The gates are HELD, and no longer watched: {keeper.board.spelt()}."
                self._events.tell("unwatched", held)

    def _tell_who_keeps(self, board: Board) -> None:
        if not board.is_live:
            return
        if not board.watcher.is_taken:
            if board.about["orders"]:
                self._events.tell("unwatched", board.news())
            return
        is_stuck = board.keeper.word.gates is Gates.STUCK
        task = "goes on trying to park" if is_stuck else "reads the interlocks"
        # After a refusal nothing has changed, and its one line is all that is said.
        is_refused = isinstance(sys.exception(), InputError) and board in self._replaced
        (self._events.record if is_refused else self._events.tell)(
            "watched",
            f"The gates stay live ({board.spelt()}). A watcher (process {board.watcher.pid}) "
            f"{task}, until `mesoq park` or `mesoq release`.",
        )

    def _keep_a_watcher(self) -> None:
        while any(keeper.state.duty <= Duty.KEEPING for keeper in self._keepers):
            self._provide_watcher()
            time.sleep(_WATCHER_CHECK_S)

    def _provide_watcher(self) -> None:
        boards = [keeper.board for keeper in self._keepers]
        self._launcher.provide(boards, has_written=bool(self._guards) and self._guard.has_charge)


def _keeps_blindly(keeper: Keeper) -> bool:
    return keeper.is_on_duty and not (keeper.seat.is_reaching or keeper.state.gates in UNPARKED)


def _is_handed_over(board: Board) -> bool:
    """Whether the watcher has taken the turn, or there is no use in waiting for that."""
    is_awaited = board.is_live and board.keeper is board.experiment
    return not (is_awaited and board.watcher.presence() is Presence.AWAKE)


def _this_process() -> dict[str, str]:
    """The command and the user, as ``mesoq status`` shows them."""
    program = Path(sys.argv[0] if sys.argv else "")
    name = program.parent.name if program.stem == "__main__" else program.name
    words = ["mesoq", *sys.argv[1:3]] if Path(name).stem == "mesoq" else ["python", name]
    try:
        user = getpass.getuser()
    except (KeyError, OSError, ImportError):
        user = "an unknown user"
    return {"command": " ".join(word for word in words if word[:1] not in "-")[:200], "user": user}


def _changes(old: object, new: object, place: str = "") -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _changes(old.get(key), new.get(key), f"{place}.{key}".lstrip("."))
    elif old != new and None in (old, new):
        yield f"{place} is {'added' if old is None else 'dropped'}"
    elif old != new:
        yield f"{place} was {old} and is {new}"
