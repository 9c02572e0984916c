"""The three ways in which a batch of gate patterns can be taken, and what a flying scan found.

A simulator answers all three alike. On a rack they decide the path of the gates, and what
happens after a charge jump.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from mesoq.typing import Floats


@dataclass(frozen=True)
class Scattered:
    """Settled readings that all come from one state of the sample.

    The patterns are visited in the order given. A few are visited again as a check, and
    whatever a charge jump has spoiled is measured again.
    """


@dataclass(frozen=True)
class Tabulated:
    """``passes`` independent passes, one after another, each over the same patterns.

    Where the patterns form an even grid on one or two gates and the readout's filter is known,
    each pass is a flying scan. Otherwise the batch is taken as a ``Scattered`` one.
    """

    passes: int


@dataclass(frozen=True)
class InOrder:
    """Raw data: the patterns in the order given, and no others. A charge jump is only marked.

    ``setpoints`` names the gates and further axes that span the data, outermost first; without
    any, the data are stored against the pattern's index. ``axes`` holds the value of a further
    axis, such as ``field``, for each pattern. ``fly`` asks for a flying scan.
    """

    setpoints: tuple[str, ...] = ()
    axes: Mapping[str, Floats] = field(default_factory=dict)
    fly: bool = False


How = Scattered | Tabulated | InOrder
SCATTERED = Scattered()


@dataclass(frozen=True)
class Flight:
    """What the trace of a flying scan showed, besides the fitted conductances.

    ``raw_passes`` holds what two passes read where their lines meet, each line fitted on its own:
    (2, points) on one gate, (2, lines, lines) on two, and nothing for a sweep.
    """

    noise: float  # of one reading, in e^2/h
    delay_s: float  # from the gates to the readout, as fitted
    nominal_delay_s: float  # as the instruments' settings give it
    raw_passes: Floats
