"""The controls that stand in for the conductor. Each gets the device's method and its tuning.

A stand-in gives a value for each of the device's patterns, on any number of gates and channels.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np

from mesoq.reservoir.device.patterns import PatternChoice
from mesoq.reservoir.device.significance import differ_beyond_noise, residuals
from mesoq.reservoir.device.tables import Lookup, MeasuredTable
from mesoq.reservoir.threads import one_blas_thread
from mesoq.typing import Floats

if TYPE_CHECKING:
    from mesoq.reservoir.device.background import Separation

Question = Literal["nonlinearity", "fine structure", "ordinary computing"]

_HALVING_PHASE = np.pi / 3  # a cosine's autocorrelation halves over this
_COSINES = 256  # for pixels, whose bits need a value of their own for every word
_LADDERS = 16  # of amplitudes that digital may choose from, with pixels
_FAINT = 0.2  # of the usual table's size: one below it cannot stand out of the noise


@dataclass(frozen=True)
class Survey:
    """What a stand-in may know of the device. Conductances are in e^2/h."""

    choice: PatternChoice
    volts: Floats  # (patterns, gates)
    table: MeasuredTable | None = None
    swept_V: Floats = field(default_factory=lambda: np.zeros(0))  # the driven gates' calibration
    swept: Floats = field(default_factory=lambda: np.zeros(0))  # (2, points): up and down
    applied: tuple[Floats, Floats] | None = None  # without a table: volts and readings of uses

    @cached_property
    def separation(self) -> "Separation":
        """The sample as a smooth background and fluctuations."""
        volts, readings = self.swept_V, self.swept
        more = (self.volts, self.table.passes) if self.table else self.applied
        if more:
            passes = np.atleast_2d(more[1])
            readings = readings if len(passes) > 1 else readings.mean(axis=0, keepdims=True)
            volts, readings = np.vstack([volts, more[0]]), np.hstack([readings, passes[:2]])
        return _separated(volts, readings)

    @cached_property
    def background(self) -> Lookup | MeasuredTable:
        """The sample's own readings less their fluctuations, so that their noise stays."""
        table = self.table
        if table and not self.separation.fluctuation:
            return table
        smooth = self.separation.background(self.volts)
        if table is None:
            # Steps from point to point leave hysteresis out. Each holds the noise of four readings.
            noise = np.diff(self.swept[0] - self.swept[1]) / 2
            return Lookup(smooth - smooth.mean(), noise - noise.mean(), self.choice.seed)
        if self.choice.channels:
            further = [_separated(self.volts, read.T) for read in table.readings.T[1:]]
            table = replace(table, channels=np.dstack([f.background(self.volts) for f in further]))
        if table.on_lines:
            return replace(table, passes=smooth[None])
        # The passes' deviations add up to zero. With their own signs, a readout would learn the
        # noise of one half, and be tested on its opposite.
        signs = np.random.default_rng(self.choice.seed).choice([-1, 1], table.passes.shape)
        return replace(table, passes=smooth + signs * table.deviations)

    def if_dead(self) -> str:
        """Words for a sample whose gates do nothing, and else none."""
        responds = self.table.responds if self.table else differ_beyond_noise(self.swept)
        return "" if responds else "it does not respond to its gates"

    def if_linear(self) -> str:
        """Words for a sample that is a plane within its noise, and else none."""
        volts, readings = self.swept_V, self.swept
        if self.table and not self.table.on_lines:
            volts, readings = self.volts, self.table.passes
        planar = np.column_stack([np.ones(len(volts)), volts])
        bends = residuals(planar, readings.T).T
        words = "" if differ_beyond_noise(bends) else "it is linear in its gates, within its noise"
        return self.if_dead() or words

    def if_smooth(self) -> str:
        """Words for a sample without fluctuations, and else none."""
        words = "" if self.separation.fluctuation else "it is smooth and classical"
        return self.if_dead() or words


@dataclass(frozen=True)
class Control:
    """Something to set the device against, and the question that doing so helps to answer."""

    question: Question
    description: str
    function: str  # as "module:name", which is imported when it is needed
    moot: Callable[[Survey], str] = Survey.if_dead  # see `Losses.moot`


def voltage_sum(survey: Survey, draw: int) -> Lookup:
    """The sum of the gate voltages. Each further channel takes them with other signs."""
    gates, channels = np.indices((survey.volts.shape[1], 1 + len(survey.choice.channels)))
    signs = (-1.0) ** np.bitwise_count(gates & channels)  # Walsh's functions, which are independent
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
    return _about_zero(np.column_stack([drawn() for _ in ("G", *choice.channels)]))


def background(survey: Survey, draw: int) -> Lookup | MeasuredTable:
    """The same in every draw."""
    return survey.background


# Each function takes a `Survey` and the number of a draw: 0, or more where the luck of a random
# choice is measured. It gives a `Lookup`, or a table that is read as the device's is.
STAND_INS: dict[str, Control] = {
    "no_device": Control(
        "nonlinearity",
        "the sum of the gate voltages in place of the conductor",
        f"{__name__}:voltage_sum",
        Survey.if_linear,
    ),
    "background": Control(
        "fine structure",
        "the sample's own smooth part, with its own noise",
        f"{__name__}:background",
        Survey.if_smooth,
    ),
    "digital": Control(
        "ordinary computing",
        "a computed nonlinearity in place of the conductor or the circuit",
        f"{__name__}:cosines",
        Survey.if_smooth,  # such a sample is a computed nonlinearity itself: its background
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


def _separated(volts: Floats, readings: Floats) -> "Separation":
    from mesoq.reservoir.device.background import separate  # slow to import

    with one_blas_thread():
        return separate(volts, readings)


def _about_zero(values: Floats) -> Lookup:
    """From values (patterns, channels). One channel needs no axis of its own."""
    return Lookup(np.squeeze(values - values.mean(axis=0)))
