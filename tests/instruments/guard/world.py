"""Every state that the real life cycle can reach between processes.

One charge, and its two seats. The owner and then a second experiment sit in one; a watcher, and
any that replaces it, in the other. A terminal may ask to park and may release. Each step of each
process is interleaved with every other. A process may die or be suspended at any step, also between
looking at the board and acting on what it saw.

What ``keeper.py`` does for an action is stood in for by a few flags. The decisions are the real
``step`` and ``may_write``. Outside this proof, and tried on real processes instead, are: a write
that is on its way, a driver that hangs, and the write by which one charge replaces another.
"""

import gc
import sys
from collections import defaultdict
from functools import cache
from itertools import product
from typing import NamedTuple

from mesoq.instruments.guard import lifecycle
from mesoq.instruments.guard.lifecycle import (
    AT_REST,
    ON_DUTY,
    Action,
    Duty,
    Event,
    Gates,
    Look,
    Presence,
    Role,
    State,
    Word,
)

EXPERIMENT, WATCHER = 0, 1


class Seat(NamedTuple):
    state: State
    presence: Presence = Presence.AWAKE
    is_open: bool = False  # it has the instruments open, or is waiting for them
    is_parking: bool = False  # an attempt is under way
    seen: Look | None = None  # what it saw, and was then suspended before it acted


class World(NamedTuple):
    seats: tuple[Seat, Seat]
    mishaps_left: int  # deaths, suspensions and outages
    is_live: bool = False  # the real gate
    is_leaking: bool = False
    is_down: bool = False  # the links
    is_asked: bool = False  # to park
    is_dismissed: bool = False
    has_guest_come: bool = False
    socket: int | None = None  # who is connected to a source that takes one client


class Violation(AssertionError):
    pass


@cache
def word_of(seat):
    return seat.state.word


changed = cache(Seat._replace)


@cache
def with_bit_flipped(seat):
    seen = seat.seen
    if seen:
        seen = seen._replace(other=seen.other._replace(bit=not seen.other.bit))
    return seat._replace(state=seat.state._replace(bit=not seat.state.bit), seen=seen)


def canonical(world):
    """Flipping both bits changes nothing."""
    if not world.seats[EXPERIMENT].state.bit:
        return world
    return world._replace(seats=tuple(map(with_bit_flipped, world.seats)))


class Model:
    """``machine`` has the functions of ``lifecycle``, perhaps with a mistake planted."""

    def __init__(self, parks_on_exit, takes_one_client, mishaps, machine=lifecycle, only=""):
        self.only = only  # a part of the names of the mishaps that are tried
        self.machine, self.step = machine, cache(machine.step)
        self.takes_one_client = takes_one_client
        empty = Word(Duty.STANDBY, Gates.IDLE, False)
        owner = machine.sit_down(Role.OWNER, parks_on_exit, empty)
        watcher = machine.sit_down(Role.WATCHER, parks_on_exit, empty)
        seats = Seat(owner, is_open=True), Seat(watcher)
        self.start = World(seats, mishaps, socket=EXPERIMENT if takes_one_client else None)

    def explore(self):
        """Check every reachable state, and return how many there are."""
        gc.disable()  # there are no cycles among the millions of tuples
        try:
            return self._explore()
        finally:
            gc.enable()

    def _explore(self):
        came_from, waiting, successors = {self.start: None}, [self.start], {}
        for world in waiting:  # which grows
            successors[world] = due = []
            for is_due, moves in ((True, self.duties(world)), (False, self.chances(world))):
                for name, after in moves:
                    if after is world:
                        continue
                    if complaint := self.unsafe(world, name, after):
                        raise Violation(story(came_from, world, f"{name}: {complaint}"))
                    if (after := canonical(after)) != world:
                        if is_due:
                            due.append(after)
                        if after not in came_from:
                            came_from[after] = world, name
                            waiting.append(after)
        for claim, is_owed, is_met in self.promises():
            for world in failures(successors, is_owed, is_met):
                raise Violation(story(came_from, world, f"never: {claim}\n{world}"))
        return len(waiting)

    # What must hold

    def may_write(self, world, who):
        seat, other = world.seats[who], world.seats[1 - who]
        is_allowed = self.machine.may_write(seat.state, other.state.bit, world.is_dismissed)
        return is_allowed and seat.presence is not Presence.GONE

    def reaches(self, world, who):
        is_admitted = world.socket == who or not self.takes_one_client
        return world.seats[who].is_open and is_admitted and not world.is_down

    def is_watched(self, world):
        return any(
            seat.presence is Presence.AWAKE
            and self.may_write(world, who)
            and self.reaches(world, who)
            and seat.state.gates is not Gates.IDLE
            for who, seat in enumerate(world.seats)
        )

    def unsafe(self, before, name, after):
        if self.may_write(after, EXPERIMENT) and self.may_write(after, WATCHER):
            return "two may write"
        if after.is_dismissed and after.seats[EXPERIMENT].state.role is Role.GUEST:
            return any(self.may_write(after, who) for who in (0, 1)) and "a dismissed seat writes"
        is_experiments = self.machine.has_turn(after.seats[0].state, after.seats[1].state.bit)
        posted = after.seats[EXPERIMENT if is_experiments else WATCHER].state.gates
        if after.is_live and posted is Gates.IDLE and not after.is_dismissed:
            return "the board says that nothing is live"
        for who, (old, new) in enumerate(zip(before.seats, after.seats, strict=True)):
            lets_go = old.state.duty in ON_DUTY and new.state.duty is Duty.LETTING_GO
            if lets_go and self.may_write(before, who) and after.is_live and not after.is_dismissed:
                heard = old.seen.other.duty if old.seen else before.seats[1 - who].state.duty
                if heard is not Duty.READY and not name.endswith("abandons"):
                    return "it lets go before the other is ready"
        return None

    def promises(self):
        """What the processes' own steps must bring about, wherever somebody is left to do it."""

        def is_owed(world):
            is_somebody = any(
                seat.presence is Presence.AWAKE and seat.state.duty is not Duty.CLOSED
                for seat in world.seats
            )
            # A watcher that has closed over a live gate is no excuse. One that was killed is.
            is_somebody |= world.seats[WATCHER].state.duty is Duty.CLOSED
            is_abandoned = world.seats[EXPERIMENT].state.duty is Duty.LETTING_GO and (
                world.seats[WATCHER].presence is not Presence.AWAKE
            )
            is_excused = world.is_dismissed or world.is_down or is_abandoned
            return world.is_live and is_somebody and not is_excused

        def has_owner_gone_while_working(world):
            seat = world.seats[EXPERIMENT]
            has_gone = seat.presence is Presence.GONE and seat.state.role is Role.OWNER
            is_working = seat.state.gates is Gates.LIVE and seat.state.parks_on_exit
            is_held = world.seats[WATCHER].state.gates is Gates.HELD  # a trip replaces the policy
            return has_gone and is_working and not is_held

        def is_parked(world):
            return not world.is_live

        return [
            ("a live gate has a keeper", is_owed, lambda w: self.is_watched(w) or is_parked(w)),
            ("a trip leads to parking", lambda w: is_owed(w) and w.is_leaking, is_parked),
            ("`mesoq park` parks", lambda w: is_owed(w) and w.is_asked, is_parked),
            (
                "the exit policy outlives its owner",
                lambda w: is_owed(w) and has_owner_gone_while_working(w),
                is_parked,
            ),
        ]

    # What can happen

    def duties(self, world):
        """The steps that a process that runs is bound to take, each within its deadline."""
        for who, seat in enumerate(world.seats):
            if seat.presence is Presence.AWAKE:
                for name, after in self._duties_of(world, who, seat):
                    yield f"{seat.state.role.name} {name}", after
        if self.takes_one_client and world.socket is None:
            for who, seat in enumerate(world.seats):
                if seat.is_open:
                    yield f"{seat.state.role.name} connects", world._replace(socket=who)

    def _duties_of(self, world, who, seat):
        duty, gates = seat.state.duty, seat.state.gates
        if duty is Duty.CLOSED:
            yield "leaves", self._gone(world, who)
            return
        looked = self._with(world, who, seen=None) if seat.seen else world
        yield "looks", self._deliver(looked, who, seat.seen or self._look(world, who))
        if seat.seen:  # one lock is held from a look to its step
            return
        reaches = self.reaches(world, who)
        if duty is Duty.OPENING or duty in ON_DUTY:
            event = Event.REACHED if reaches else Event.UNREACHED
            yield event.name, self._deliver(world, who, event)
        if duty is Duty.LETTING_GO:
            yield "disconnects", self._deliver(self._hang_up(world, who), who, Event.DISCONNECTED)
        if gates in lifecycle.UNPARKED and not seat.is_parking:
            yield "retries", self._deliver(world, who, Event.RETRY)
        if not self.may_write(world, who):
            return
        if world.is_leaking and reaches and gates in AT_REST:
            yield "trips", self._deliver(world, who, Event.PARK)
        if world.is_asked:
            yield "is asked", self._deliver(world._replace(is_asked=False), who, Event.PARK)
        if seat.is_parking:
            ended = self._with(world, who, is_parking=False)
            if reaches:
                yield "parks", self._deliver(ended._replace(is_live=False), who, Event.PARKED)
            elif world.is_down:
                yield "fails", self._deliver(ended, who, Event.FAILED)

    def chances(self, world):
        """What programs, people and the rack may do, or not."""
        experiment, watcher = world.seats
        role = experiment.state.role
        if role is Role.GUEST and not world.is_live:
            return  # nobody is left who could make it live
        if experiment.presence is Presence.AWAKE and not experiment.seen:
            for event in _OF_THE_PROGRAM[role]:
                yield f"{role.name} {event.name}", self._deliver(world, EXPERIMENT, event)
            if watcher.presence is Presence.GONE:
                yield f"{role.name} abandons", self._deliver(world, EXPERIMENT, Event.ABANDON)
            is_allowed = self.may_write(world, EXPERIMENT) and self.reaches(world, EXPERIMENT)
            if role is Role.OWNER and is_allowed and experiment.state.gates is Gates.LIVE:
                yield "OWNER writes", world._replace(is_live=True)
        for who, seat in enumerate(world.seats):
            if seat.presence is Presence.AWAKE and not seat.seen:
                yield f"{seat.state.role.name} HOLD", self._deliver(world, who, Event.HOLD)
        if experiment.presence is Presence.GONE and not world.has_guest_come and world.is_live:
            guest = self._newcomer(Role.GUEST, experiment)
            yield "GUEST comes", world._replace(seats=(guest, watcher), has_guest_come=True)
        if watcher.presence is Presence.GONE and world.is_live and not world.is_dismissed:
            heir = self._newcomer(Role.WATCHER, watcher)
            yield "a new WATCHER comes", world._replace(seats=(experiment, heir))
        if world.is_live and not (world.is_leaking or world.is_asked):
            yield "a leak begins", world._replace(is_leaking=True)
            yield "a terminal asks to park", world._replace(is_asked=True)
        if world.is_dismissed:
            return
        if role is Role.GUEST or experiment.presence is Presence.GONE:
            yield "a terminal releases", world._replace(is_dismissed=True)
        if world.is_down:
            yield "the links come back", world._replace(is_down=False)
        for who, seat in enumerate(world.seats):
            if seat.presence is Presence.STALLED:
                yield f"{seat.state.role.name} resumes", self._resumed(world, who)
        if world.mishaps_left:
            mishaps = self._mishaps(world._replace(mishaps_left=world.mishaps_left - 1))
            yield from (mishap for mishap in mishaps if self.only in mishap[0])

    def _mishaps(self, world):
        if not world.is_down:
            yield "the links go down", world._replace(is_down=True)
        for who, seat in enumerate(world.seats):
            name = seat.state.role.name
            if seat.presence is not Presence.GONE:
                yield f"{name} dies", self._gone(world, who)
            if seat.presence is Presence.AWAKE:
                stalled = self._with(world, who, presence=Presence.STALLED)
                yield f"{name} is suspended", stalled
                seen = self._look(world, who)
                yield f"{name} looks, and is suspended", self._with(stalled, who, seen=seen)

    # The part of the process

    def _look(self, world, who):
        other = world.seats[1 - who]
        return Look(other.presence, word_of(other), world.is_asked, world.is_dismissed)

    def _deliver(self, world, who, event):
        seat = world.seats[who]
        state, actions = self.step(seat.state, event)
        if state == seat.state and not actions:
            return world
        changes = {"state": state}
        for action in actions:
            if action in (Action.OPEN, Action.PREPARE):
                changes["is_open"] = True
            elif action in (Action.PARK, Action.CALL_OFF):
                changes["is_parking"] = action is Action.PARK
            elif action is Action.DISMISS:
                world = world._replace(is_dismissed=True)
            elif action is Action.WAKE:
                world = self._resumed(world, 1 - who)
        return self._with(world, who, **changes)

    def _newcomer(self, role, seat):
        return Seat(self.machine.sit_down(role, seat.state.parks_on_exit, word_of(seat)))

    def _resumed(self, world, who):
        if world.seats[who].presence is not Presence.STALLED:
            return world
        return self._with(world, who, presence=Presence.AWAKE)

    def _gone(self, world, who):
        world = self._hang_up(world, who)
        state = world.seats[who].state
        if state.duty is not Duty.CLOSED:  # no other duty of the dead means anything
            state = state._replace(duty=Duty.KEEPING)
        return self._with(world, who, **Seat(state, Presence.GONE)._asdict())

    def _hang_up(self, world, who):
        if world.socket == who:
            world = world._replace(socket=None)
        return self._with(world, who, is_open=False)

    def _with(self, world, who, **changes):
        seat = changed(world.seats[who], **changes)
        return World((world.seats[0], seat) if who else (seat, world.seats[1]), *world[1:])


_OF_THE_PROGRAM = {
    Role.OWNER: (Event.WRITE, Event.STAY, Event.FINISH, Event.PARK, Event.CLOSE, Event.RELEASE),
    Role.GUEST: (Event.CLOSE,),
}


def failures(successors, is_owed, is_met):
    """The states in which something is owed, and from which the due steps need not bring it.

    Every run of due steps must get there. So no such run may end, or go round, on the way.
    """
    unmet = {world: set(after) for world, after in successors.items() if is_owed(world)}
    unmet = {world: after for world, after in unmet.items() if not is_met(world)}
    predecessors, open_count = defaultdict(list), {}
    for world, after in unmet.items():
        open_count[world] = sum(next_world in unmet for next_world in after) if after else 1
        for next_world in after:
            predecessors[next_world].append(world)
    settled = [world for world, count in open_count.items() if not count]
    for world in settled:  # which grows
        for earlier in predecessors[world]:
            open_count[earlier] -= 1
            if not open_count[earlier]:
                settled.append(earlier)
    return [world for world, count in open_count.items() if count]


def story(came_from, world, ending):
    steps = [ending]
    while came_from[world]:
        world, name = came_from[world]
        steps.append(name)
    return "\n".join(reversed(steps))


if __name__ == "__main__":  # python -m tests.instruments.guard.world MISHAPS
    for parks_on_exit, takes_one_client in product((True, False), repeat=2):
        states = Model(parks_on_exit, takes_one_client, int(sys.argv[1])).explore()
        print(f"{parks_on_exit=}, {takes_one_client=}: all holds in {states:,} states", flush=True)
