"""The proof of the life cycle, and the proof that it can fail."""

import inspect
from types import SimpleNamespace

import pytest

from mesoq.instruments.guard import lifecycle
from tests.instruments.guard.world import Model, Violation


@pytest.mark.parametrize(("parks_on_exit", "takes_one_client"), [(True, False), (False, True)])
def test_every_reachable_state_keeps_the_promises(parks_on_exit, takes_one_client):
    assert Model(parks_on_exit, takes_one_client, mishaps=1).explore() > 50_000


def with_mistake(right, wrong):
    """The real functions, with one piece of their text replaced."""
    source = inspect.getsource(lifecycle)
    functions = source[source.index("def sit_down") :]
    assert functions.count(right) == 1
    names = dict(vars(lifecycle))
    exec(functions.replace(right, wrong), names)
    return SimpleNamespace(**names)


# The right text, the wrong one, the mishap that shows it, and what the proof then says.
MISTAKES = {
    "writing without the turn": (
        "and has_turn(state, other_bit) and not is_void",
        "and not is_void",
        "OWNER is suspended",
        "two may write",
    ),
    "letting go before the watcher is ready": (
        "look.other.duty is Duty.READY",
        "look.other.duty <= Duty.READY",
        None,
        "lets go before the other is ready",
    ),
    "no stand-in for a suspended owner": (
        "look.presence is Presence.STALLED and (",
        "False and (",
        "OWNER is suspended",
        "never: a live gate has a keeper",
    ),
    "trusting the first look": (
        "max(look.other.gates, Gates.LIVE)",
        "Gates.IDLE",
        None,
        "the board says that nothing is live",
    ),
    "giving up after a failure": (
        "Gates.PARKING | Gates.STUCK, Event.RETRY",
        "Gates.PARKING, Event.RETRY",
        "links go down",
        "never: ",
    ),
    "a trip that is lost on held gates": (
        "case _, Event.PARK:",
        "case Gates.LIVE, Event.PARK:",
        None,
        "never: a trip leads to parking",
    ),
    "no exit policy after a death": (
        "            return _move_gates(state, Event.FINISH)",
        "            return state, ()",
        "OWNER dies",
        "never: the exit policy outlives its owner",
    ),
    "no waking of whoever has the only connection": (
        "return state, (Action.WAKE,)",
        "return state, ()",
        "OWNER is suspended",
        "never: a live gate has a keeper",
    ),
    "a watcher that ends over a live gate": (
        "if gates is Gates.IDLE and state.duty is Duty.STANDBY:",
        "if state.duty is Duty.STANDBY:",
        "OWNER dies",
        "never: a live gate has a keeper",
    ),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_planted_mistake_fails_the_proof(name):
    right, wrong, mishap, complaint = MISTAKES[name]
    machine = with_mistake(right, wrong)
    model = Model(True, "connection" in name, 1 if mishap else 0, machine, mishap)
    with pytest.raises(Violation, match=complaint):
        model.explore()
