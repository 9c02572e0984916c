"""The life of a charge, as one pure function: ``step(state, event) -> (state, actions)``.

A *charge* is the gates of one sample, with the limits and interlocks under which they went live.
It has two seats: one for the experiment that has the rack, and one for the watcher. Each seat runs
this machine, posts its ``Word`` on the charge's board, and looks at the other's many times a
second. Nothing here touches an instrument, a file or a clock.

Exactly one seat has the *turn*, and only that one may write. Each posts one bit. The experiment
has the turn while the two bits are equal, and the watcher while they differ. So a seat takes the
turn by flipping its own bit, which works even if the other is dead or suspended.

A handover makes before it breaks::

    the next keeper   STANDBY -> OPENING -> READY ---------------------------> TAKING -> KEEPING
    the last keeper   KEEPING (an experiment: LEAVING) -> LETTING_GO -> STANDBY (or CLOSED)

If the keeper dies or stalls, the other seat goes straight to TAKING.
"""

from enum import Enum, IntEnum, auto
from typing import NamedTuple


class Role(IntEnum):
    """Who sits in a seat."""

    OWNER = auto()  # the experiment that made the charge; it alone moves gates away from parking
    GUEST = auto()  # a later experiment on the same instruments, which only keeps the charge
    WATCHER = auto()


class Gates(IntEnum):
    """What the gates need. Of two opinions on live gates, the later one in this list holds."""

    IDLE = auto()  # parked, never moved, or released: there is nothing to keep
    LIVE = auto()  # in use; the exit policy applies when the work ends
    HELD = auto()  # they stay where they are until a trip or an order parks them
    PARKING = auto()
    STUCK = auto()  # parking has failed, and is tried again and again


class Duty(IntEnum):
    """What a seat is doing."""

    STANDBY = auto()  # it has no instrument open
    OPENING = auto()  # it opens the sources and interlocks, while the other still keeps them
    READY = auto()  # it waits for the other to let go
    TAKING = auto()  # it has the turn, and has yet to read the other's last word
    KEEPING = auto()
    STANDING_IN = auto()  # the watcher keeps the gates of an experiment that is stalled
    LEAVING = auto()  # the experiment wants to close, and keeps them until the watcher is ready
    LETTING_GO = auto()  # it closes its instruments
    CLOSED = auto()


class Presence(IntEnum):
    """How a seat's process looks from outside."""

    AWAKE = auto()
    STALLED = auto()  # suspended, or none of its threads gets to run
    GONE = auto()  # nobody holds the seat's lock


class Event(IntEnum):
    """What happens within a process."""

    WRITE = auto()  # the program is about to move a gate
    STAY = auto()  # the program leaves the gates where they stand
    FINISH = auto()  # the work has ended, well or badly
    HOLD = auto()  # a trip that holds
    PARK = auto()  # a trip that parks, or an order to park
    PARKED = auto()
    FAILED = auto()  # an attempt to park has failed
    RETRY = auto()  # it is time for another
    REACHED = auto()  # every source and interlock has answered
    UNREACHED = auto()  # they have not, in time: perhaps an instrument takes only one client
    CLOSE = auto()  # the experiment closes, and the watcher is to keep any live gates
    RELEASE = auto()  # it closes, and nobody need keep gates that are at rest
    ABANDON = auto()  # it closes, and no watcher can be had
    DISCONNECTED = auto()


class Action(Enum):
    """What the machine asks of its process."""

    PREPARE = auto()  # open the instruments, if two processes may; then REACHED or UNREACHED
    OPEN = auto()  # open them, unless they are open
    INHERIT = auto()  # learn where the other left the gates, and what happened under it
    PARK = auto()  # begin an attempt, unless one is under way; then PARKED or FAILED
    CALL_OFF = auto()  # end any attempt, and ignore its outcome
    WAKE = auto()  # resume the other process, which may hold an instrument's only connection
    REPORT_DEATH = auto()
    DISMISS = auto()  # end the charge for both seats
    DISCONNECT = auto()  # close the instruments; then DISCONNECTED


class Word(NamedTuple):
    """What a seat posts, in one piece."""

    duty: Duty
    gates: Gates
    bit: bool


class Look(NamedTuple):
    """The event of looking at the other seat, and at what terminals have asked."""

    presence: Presence
    other: Word
    asked_to_park: bool
    dismissed: bool


class State(NamedTuple):
    """One seat."""

    role: Role
    parks_on_exit: bool
    duty: Duty
    gates: Gates
    bit: bool

    @property
    def word(self) -> Word:
        """The part that is posted."""
        return Word(self.duty, self.gates, self.bit)


Move = tuple[State, tuple[Action, ...]]
ON_DUTY = (Duty.KEEPING, Duty.STANDING_IN, Duty.LEAVING)
AT_REST = (Gates.LIVE, Gates.HELD)
UNPARKED = (Gates.PARKING, Gates.STUCK)


def sit_down(role: Role, parks_on_exit: bool, last: Word) -> State:
    """The state of a process that takes a seat, in which ``last`` was posted."""
    duty = Duty.KEEPING if role is Role.OWNER else Duty.STANDBY
    return State(role, parks_on_exit, duty, last.gates, last.bit)


def has_turn(state: State, other_bit: bool) -> bool:
    """Whether the turn is this seat's."""
    return (state.bit == other_bit) != (state.role is Role.WATCHER)


def may_write(state: State, other_bit: bool, dismissed: bool) -> bool:
    """Asked afresh before each write. A charge cannot be dismissed under its owner."""
    is_void = dismissed and state.role is not Role.OWNER
    return state.duty in ON_DUTY and has_turn(state, other_bit) and not is_void


def step(state: State, event: Event | Look) -> Move:
    """The next state, and what must be done once it is posted. Any other event changes nothing."""
    if isinstance(event, Look):
        return _look(state, event)
    match state.duty, event:
        case Duty.OPENING, Event.REACHED | Event.UNREACHED:
            return state._replace(duty=Duty.READY), ()
        case duty, Event.UNREACHED if duty in ON_DUTY:
            return state, (Action.WAKE,)
        case Duty.LETTING_GO, Event.DISCONNECTED:
            duty = Duty.STANDBY if state.role is Role.WATCHER else Duty.CLOSED
            return state._replace(duty=duty), ()
        case Duty.KEEPING | Duty.LEAVING, Event.RELEASE if state.gates not in UNPARKED:
            return _let_go(state._replace(gates=Gates.IDLE), Action.DISMISS)
        case Duty.KEEPING, Event.CLOSE | Event.RELEASE:
            return _move_gates(state._replace(duty=Duty.LEAVING), Event.FINISH)
        case Duty.LEAVING, Event.ABANDON if state.gates is not Gates.PARKING:
            return _let_go(state)
        case duty, _ if duty in ON_DUTY:
            return _move_gates(state, event)
    return state, ()


def _move_gates(state: State, event: Event) -> Move:
    """What the keeper does with the gates."""
    match state.gates, event:
        case Gates.IDLE | Gates.HELD | Gates.STUCK, Event.WRITE:
            return state._replace(gates=Gates.LIVE), (Action.CALL_OFF,)
        case Gates.LIVE, Event.FINISH if state.parks_on_exit:
            return _move_gates(state, Event.PARK)
        case (Gates.LIVE, Event.FINISH | Event.HOLD) | (Gates.IDLE | Gates.LIVE, Event.STAY):
            return state._replace(gates=Gates.HELD), ()
        case _, Event.PARK:
            return state._replace(gates=Gates.PARKING), (Action.PARK,)
        case Gates.PARKING | Gates.STUCK, Event.RETRY:
            return state, (Action.PARK,)
        case Gates.PARKING, Event.FAILED:
            return state._replace(gates=Gates.STUCK), ()
        case _, Event.PARKED:
            return state._replace(gates=Gates.IDLE), ()
    return state, ()


def _look(state: State, look: Look) -> Move:
    if state.duty in (Duty.LETTING_GO, Duty.CLOSED):
        return state, ()
    if look.dismissed and state.role is not Role.OWNER:
        if state.duty is Duty.STANDBY:
            return state._replace(duty=Duty.CLOSED), ()
        return _let_go(state)
    if state.duty < Duty.TAKING:
        return (_watcher_waits if state.role is Role.WATCHER else _experiment_waits)(state, look)
    if not has_turn(state, look.other.bit):  # it was taken while this process was stalled
        if state.role is Role.WATCHER:
            return _let_go(state)
        return state._replace(duty=Duty.READY), (Action.CALL_OFF,)
    if state.duty is Duty.TAKING:  # the other can write no more, so now its word is final
        return _begin(state._replace(gates=_merged(state, look.other.gates)), Action.INHERIT)
    return _keep(state, look)


def _watcher_waits(state: State, look: Look) -> Move:
    gates = state.gates if has_turn(state, look.other.bit) else look.other.gates
    if _has_left(look):
        if gates is Gates.IDLE and state.duty is Duty.STANDBY:
            return state._replace(duty=Duty.CLOSED), ()
        return _take(state, look)
    if look.presence is Presence.STALLED and (gates is not Gates.IDLE or look.asked_to_park):
        return _take(state, look)
    if state.duty is Duty.STANDBY:
        if look.other.duty is Duty.LEAVING:
            return state._replace(duty=Duty.OPENING), (Action.PREPARE,)
    elif look.other.duty < Duty.LEAVING:  # the experiment stays after all
        return _let_go(state)
    return state, ()


def _experiment_waits(state: State, look: Look) -> Move:
    if look.presence is Presence.STALLED:
        return _take(state, look, Action.WAKE)
    if _has_left(look) or look.other.duty is Duty.STANDBY:
        return _take(state, look)
    if state.duty is Duty.STANDBY:
        return state._replace(duty=Duty.OPENING), (Action.PREPARE,)
    return state, ()


def _take(state: State, look: Look, *actions: Action) -> Move:
    if has_turn(state, look.other.bit):  # left in this seat, and not taken since
        return _begin(state, *actions)
    # Until the second look, the gates count as live: the other may have begun just now.
    gates = _merged(state, max(look.other.gates, Gates.LIVE))
    return state._replace(duty=Duty.TAKING, gates=gates, bit=not state.bit), actions


def _merged(state: State, theirs: Gates) -> Gates:
    """An experiment may have heard a trip of its own before it saw that the turn had gone."""
    if state.role is Role.WATCHER or theirs is Gates.IDLE:
        return theirs
    return max(state.gates, theirs)


def _begin(state: State, *actions: Action) -> Move:
    duty = Duty.STANDING_IN if state.role is Role.WATCHER else Duty.KEEPING
    return state._replace(duty=duty), (*actions, Action.OPEN)


def _keep(state: State, look: Look) -> Move:
    is_relieved = look.presence is Presence.AWAKE and look.other.duty is Duty.READY
    if is_relieved and (state.role is Role.WATCHER or state.duty is Duty.LEAVING):
        return _let_go(state)
    match state.duty:
        case Duty.LEAVING if state.gates is Gates.IDLE:
            return _let_go(state)
        case Duty.STANDING_IN if _has_left(look):
            has_died = look.other.duty is not Duty.CLOSED and state.gates is not Gates.IDLE
            return state._replace(duty=Duty.KEEPING), (Action.REPORT_DEATH,) if has_died else ()
        case Duty.KEEPING if state.role is not Role.OWNER:  # so the owner's work has ended
            if state.gates is Gates.IDLE:
                return _let_go(state)
            return _move_gates(state, Event.FINISH)
    return state, ()


def _let_go(state: State, *actions: Action) -> Move:
    return state._replace(duty=Duty.LETTING_GO), (*actions, Action.CALL_OFF, Action.DISCONNECT)


def _has_left(look: Look) -> bool:
    return look.presence is Presence.GONE or look.other.duty is Duty.CLOSED
