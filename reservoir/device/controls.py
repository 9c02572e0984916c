"""The controls that stand in for the conductor. Each gets the device's method and its tuning.

A stand-in gives a value for each of the device's patterns, on any number of gates and channels.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Generic, Literal, TypeVar

import numpy as np

from mesoq.reservoir.device.patterns import PatternChoice
from mesoq.reservoir.device.tables import Lookup
from mesoq.typing import Floats

Question = Literal["nonlinearity", "fine structure", "ordinary computing"]
Work = TypeVar("Work")

_HALVING_PHASE = np.pi / 3  # a cosine's autocorrelation halves over this
_COSINES = 256  # for pixels, whose bits need a value of their own for every word
_LADDERS = 16  # of amplitudes that digital may choose from, with pixels
_FAINT = 0.2  # of the usual table's size: one below it cannot stand out of the noise


@dataclass(frozen=True)
class Control(Generic[Work]):
    """Something to set the device against, and the question that doing so helps to answer."""

    question: Question
    description: str
    work: Work


@dataclass(frozen=True)
class Survey:
    """What a stand-in may know of the device."""

    choice: PatternChoice
    volts: Floats  # (patterns, gates)
    channels: int = 1


def voltage_sum(survey: Survey, draw: int) -> Lookup:
    """The sum of the gate voltages. Each further channel takes them with other signs."""
    signs = np.random.default_rng(0).choice([-1, 1], (survey.volts.shape[1], survey.channels))
    signs[:, 0] = 1
    return _about_zero(survey.volts @ signs)


def cosines(survey: Survey, draw: int, most_waves: int | None = None) -> Lookup:
    """For each channel, a sum of random plane waves: as many as there are gates that move.

    The waves lie at right angles, so that no direction of the gates is lost. They are laid out
    in correlation voltages, and so are as fine as the sample's own features.
    """
    choice, gates = replace(survey.choice, amplitude=0.0), survey.volts.shape[1]
    rng = choice.rng(f"controls{draw or ''}")
    unit, unbounded = np.ones(gates), np.full(gates, np.inf)
    lay_out = choice.trial_offsets if choice.tries_amplitudes else choice.offsets
    offsets = lay_out(unit, unbounded, unit)
    moving = offsets[:, np.ptp(offsets, axis=0) > 0]
    gates = moving.shape[1]

    def drawn() -> Floats:
        if choice.encoding == "pixels":
            waves = rng.laplace(0, 1, (_COSINES, gates))  # a Lorentzian autocorrelation
            phases = rng.uniform(0, 2 * np.pi, _COSINES)
        else:
            first = rng.uniform(0.7, 1.4, gates) * rng.choice([-1, 1], gates) * _HALVING_PHASE
            phases = rng.uniform(0, 2 * np.pi, len(first))
            axes = np.linalg.qr(np.column_stack([first, rng.normal(size=(gates, gates - 1))]))[0]
            waves = axes.T * (first @ axes[:, 0])
        return np.asarray(np.cos(moving @ waves.T + phases)[:, :most_waves].sum(axis=1))

    if choice.tries_amplitudes:
        ladders = np.concatenate([drawn() for _ in range(_LADDERS)])
        return _about_zero(ladders[most_orderly(ladders, len(survey.volts)), None])
    return _about_zero(np.column_stack([drawn() for _ in range(survey.channels)]))


# Each takes the number of a draw: 0, or more where the luck of a random choice is measured.
STAND_INS: dict[str, Control[Callable[[Survey, int], Lookup]]] = {
    "no_device": Control(
        "nonlinearity", "the sum of the gate voltages in place of the conductor", voltage_sum
    ),
    "digital": Control(
        "ordinary computing", "a computed nonlinearity in place of the conductor", cosines
    ),
}


def most_orderly(readings: Floats, words: int) -> slice:
    """Of a ladder of amplitudes, the one whose readings best follow the number of set bits.

    A readout has one weight for each run of pixels, so similar runs must read alike.
    No label is used.
    """
    tables = readings.reshape(-1, words)
    tables = tables - tables.mean(axis=1, keepdims=True)
    following = np.abs(tables @ np.bitwise_count(np.arange(words)))
    sizes = np.linalg.norm(tables, axis=1)
    best = int(np.argmax(following / np.hypot(sizes, _FAINT * np.median(sizes) + 1e-30)))
    return slice(best * words, (best + 1) * words)


def _about_zero(values: Floats) -> Lookup:
    """From values (patterns, channels). One channel needs no axis of its own."""
    return Lookup(np.squeeze(values - values.mean(axis=0)))
