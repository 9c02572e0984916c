"""A device as the learning code sees it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np

from mesoq.batches import SCATTERED, Flight, How
from mesoq.errors import InputError
from mesoq.simulators import Wire
from mesoq.typing import Floats, Integers

# (stage, volts, how) -> conductances (n,) in e^2/h, at gate voltages (n, gates). The stage names
# the batch, so that a run can resume. With ``channels=names``, the result is (n, 1 + channels).
Measure = Callable[..., Floats]


@dataclass(frozen=True)
class Probe:
    """A function from voltages to conductances, with each gate's operating point and swing.

    It shows only the gates that a task drives. The others stand at their operating point.
    """

    measure: Measure
    short_path: Callable[[Floats, np.random.Generator], Integers]
    operating_point: Floats
    swing: Floats
    paths_are_final: bool = False  # a recording can only tell the order that it was measured in
    names: tuple[str, ...] = ()  # of the driven gates
    widened: Callable[[Floats], Floats] = np.asarray  # adds a column for each gate not driven
    flight: Callable[[], Flight | None] = lambda: None  # of the latest batch, if that was flown
    columns: Sequence[int] = ()  # of the driven gates among the station's
    require_channels: Callable[[Sequence[str]], object] = len  # refuses names that it lacks
    # Hears the items, voltages and readings behind the score: see `Responder.tell`.
    witness: Callable[[Integers, Floats, Any], object] | None = None

    def __post_init__(self) -> None:
        if not self.names:
            object.__setattr__(self, "columns", range(self.gates))
            object.__setattr__(self, "names", tuple(f"g{n + 1}" for n in range(self.gates)))

    @classmethod
    def of(
        cls,
        conductor: Any,
        measure: Measure | None = None,
        gates: Sequence[str] | str | None = None,
    ) -> "Probe":
        """The named gates of a ``ConductorBackend``, or else all that are not fixed.

        The conductor is measured directly, unless ``measure`` is given.
        """
        names = conductor.limits.names
        driven = _driven_gates(names, conductor.swing, listed_gates(gates))
        columns = [names.index(gate) for gate in driven]
        rest = conductor.operating_point

        def widened(volts: Floats) -> Floats:
            whole = np.tile(rest, (len(volts), 1))
            whole[:, columns] = volts
            return whole

        def measure_driven(stage: str, volts: Floats, /, how: How = SCATTERED, **more: Any) -> Any:
            if measure is not None:
                return measure(stage, widened(volts), how=how, **more)
            directly = conductor.measure_channels if more else conductor.measure
            return directly(widened(volts), how=how, **more)

        return cls(
            measure_driven,
            lambda volts, rng: replayable(conductor.short_path(widened(volts), rng), volts),
            rest[columns],
            conductor.swing[columns],
            conductor.paths_are_final,
            tuple(driven),
            widened,
            lambda: conductor.flight,
            columns,
            conductor.require_channels,
        )

    @classmethod
    def simulated(cls, wire: Wire, swing_V: float, noise_e2_h: float, seed: int) -> "Probe":
        """A noisy wire, for studies over many samples, which need no station and store nothing."""
        rng = np.random.default_rng([seed, wire.seed, wire.gates])

        def measure(stage: str, volts: Floats, /, how: How = SCATTERED) -> Any:
            return rng.normal(wire.conductance(volts, rng), noise_e2_h)

        return cls(
            measure,
            lambda volts, rng: rng.permutation(len(volts)),
            np.zeros(wire.gates),
            np.full(wire.gates, swing_V),
        )

    @property
    def gates(self) -> int:
        """The number of driven gates."""
        return len(self.swing)

    def read(self, stage: str, volts: Floats, how: How, channels: Sequence[str]) -> Floats:
        """The conductance and each of the further channels, if any: (n, 1 + channels)."""
        if channels:
            return self.measure(stage, volts, how, channels=channels)
        return self.measure(stage, volts, how)[:, None]

    def within(self, amplitude_V: float) -> "Probe":
        """The same probe with no swing above ``amplitude_V``; zero changes nothing."""
        return replace(self, swing=np.minimum(self.swing, amplitude_V or np.inf))

    def volts(self, offsets: Floats) -> Floats:
        """The voltages that lie at these offsets from the operating point."""
        return self.operating_point + offsets


def replayable(path: Integers, volts: Floats) -> Integers:
    """The same path, on which equal patterns take their turns by a fixed lot.

    A recording holds only voltages, and so could not tell which of them came when.
    """
    kinds = np.unique(volts, axis=0, return_inverse=True)[1]
    lots = np.random.default_rng(0).permutation(len(volts))
    settled = np.empty_like(path)
    settled[np.argsort(kinds[path], kind="stable")] = np.lexsort((lots, kinds))
    return settled


def listed_gates(gates: Sequence[str] | str | None) -> list[str]:
    """The names in a list, or in a text such as "g1, g3"."""
    return gates.replace(",", " ").split() if isinstance(gates, str) else list(gates or ())


def require_known(gates: Sequence[str], known: Sequence[str]) -> None:
    """Refuse a name that the station does not have."""
    for gate in gates:
        if gate not in known:
            raise InputError(f"there is no gate {gate!r}; the station has {', '.join(known)}")


def _driven_gates(names: Sequence[str], swing: Floats, gates: list[str]) -> list[str]:
    """The gates that were asked for, or else all that may be driven."""
    free = list(compress(names, swing))
    require_known(gates, names)
    for gate in gates:
        if gate not in free:
            raise InputError(f"gate {gate} is fixed (swing_V: 0), so no task may drive it")
        if gates.count(gate) > 1:
            raise InputError(f"gate {gate} is named twice among the gates to drive")
    if not free:
        raise InputError("every gate is fixed (swing_V: 0), so a task has no gate to drive")
    return gates or free
