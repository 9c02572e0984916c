"""``mesoq run sweep``: the conductance against one or two gates or further axes."""

from typing import TYPE_CHECKING

import numpy as np
from pymeasure.experiment import BooleanParameter, IntegerParameter, Parameter

from mesoq.batches import InOrder
from mesoq.errors import InputError
from mesoq.procedures.base import Experiment
from mesoq.procedures.outcome import Figure, Outcome, Plan
from mesoq.procedures.over import parse_over
from mesoq.procedures.transport.figures.sweep import (
    Setpoints,
    binary_figure,
    line_figure,
    map_figure,
)
from mesoq.procedures.transport.planning import Batch, conductor_plan
from mesoq.reservoir.device.patterns import binary_offsets
from mesoq.reservoir.device.probe import listed_gates, require_known
from mesoq.reservoir.device.tables import MAX_READINGS
from mesoq.typing import Floats, Integers

if TYPE_CHECKING:
    from mesoq.instruments import ConductorBackend
    from mesoq.procedures.context import Run

_MOST_BINARY_GATES = 5
_STAGE = "sweep"


class Sweep(Experiment):
    """Measure a curve or a map against gates, field, bias or temperature."""

    name = "sweep"

    gates = Parameter(
        "Gates or axes",
        default="",
        description="A name, or two with a comma, the fast one first. Without it: the first gate.",
    )
    start = Parameter(
        "Start",
        default="",
        description="In V, T or K; 'A B' gives each its own. Without it: the swing's low end.",
    )
    stop = Parameter("Stop", default="", description="Likewise. Without it: the swing's high end.")
    points = IntegerParameter(
        "Points", default=101, minimum=2, maximum=1_000_000, description="Along each axis."
    )
    passes = IntegerParameter(
        "Passes", default=1, minimum=1, maximum=1000, description="Every second one runs backwards."
    )
    fly = BooleanParameter(
        "Fly",
        default=False,
        description="On a rack: read while the gates move, and undo the readout's filter by a fit.",
    )
    binary = BooleanParameter(
        "Binary encodings",
        default=False,
        description="A curve for each word of bits. --start and --stop are then a 1's offset.",
    )

    def idle_options(self) -> dict[str, str]:
        """Words of bits do not lie along lines that could be flown."""
        return {"fly": "with --binary"} if self.binary else {}

    def prepare(self, run: "Run") -> Plan:
        """Lay out the points, and check each against the limits."""
        conductor = run.conductor
        names = self._names = self._chosen(conductor)
        lines = 2 ** len(names) if self.binary else self.points ** (len(names) - 1)
        if lines * self.points * self.passes > MAX_READINGS:
            raise InputError(f"the sweep is too large: the limit is {MAX_READINGS:,} readings")
        values = np.linspace(*self._ends(conductor), self.points).T
        units = [conductor.axes[name].unit if name in conductor.axes else "V" for name in names]
        self._setpoints = [Setpoints(*own) for own in zip(names, units, values, strict=False)]
        gates = conductor.limits.names
        if self.binary:
            amplitudes = np.repeat(values.T, len(names), axis=1)
            words = binary_offsets(len(names), amplitudes).reshape(self.points, lines, -1)
            swept = conductor.operating_point[list(map(gates.index, names))] + words.swapaxes(0, 1)
        else:
            swept = np.stack(np.meshgrid(*values), axis=-1)
        # Every second line runs backwards, so that no gate flies back.
        path = np.arange(lines * self.points).reshape(lines, -1)
        path[1::2] = path[1::2, ::-1]
        self._orders = np.array([path.ravel()[:: (-1) ** n] for n in range(self.passes)])
        visited = dict(
            zip(names, swept.reshape(-1, len(names))[self._orders.ravel()].T, strict=True)
        )
        self._patterns = np.tile(conductor.operating_point, (self._orders.size, 1))
        for name in set(names) & set(gates):
            self._patterns[:, gates.index(name)] = visited.pop(name)
        self._how = InOrder(() if self.binary else tuple(names[::-1]), visited, self.fly)
        conductor.estimate(self._patterns, self._how)
        spans = [
            f"{own.name} from {own.values[0]:g} to {own.values[-1]:g} {own.unit}"
            for own in self._setpoints
        ]
        line = f"Sweep: {', '.join(names if self.binary else spans)}."
        return conductor_plan(conductor, [Batch(self._patterns, how=self._how)], [line])

    def compute(self, run: "Run") -> Outcome:
        """Measure the points in their order, and draw them."""
        in_time = run.measure(_STAGE, self._patterns, self._how)
        run.last_reading_taken()
        passes = np.empty(self._orders.shape)
        np.put_along_axis(passes, self._orders, in_time.reshape(passes.shape), axis=1)
        mean = passes.mean(axis=0)
        jumps = self._orders.ravel()[np.array(run.journal.jumps(_STAGE), int)]
        fitted = run.conductor.moves_hardware and bool(run.journal.counts()["fitted"])
        summary = (
            f"Conductance: mean {mean.mean():.4g} e²/h, standard deviation {mean.std():.3g}, "
            f"from {mean.min():.4g} to {mean.max():.4g}."
        )
        metrics = {"mean_e2_h": mean.mean(), "deviation_e2_h": mean.std(), "points": len(mean)}
        start, stop = np.array([own.values[[0, -1]] for own in self._setpoints]).T
        return Outcome(
            [summary],
            metrics,
            figures=[self._figure(passes, jumps, fitted)],
            chosen={
                name: value
                for name, value in {"gates": self._names, "start": start, "stop": stop}.items()
                if getattr(self, name) == ""
            },
        )

    def _figure(self, passes: Floats, jumps: Integers, fitted: bool) -> Figure:
        note = " The values are fitted to a flying scan." * fitted
        if len(self._names) == 1 and not self.binary:
            return line_figure(self._setpoints[0], passes, jumps, note)
        lines = passes.mean(axis=0).reshape(-1, self.points)
        if self.binary:
            return binary_figure(self._names, self._setpoints[0].values, lines)
        return map_figure(self._setpoints, lines, jumps, note)

    def _chosen(self, conductor: "ConductorBackend") -> list[str]:
        gates = conductor.limits.names
        free = [name for name, swing in zip(gates, conductor.swing, strict=True) if swing]
        names = listed_gates(self.gates) or free[: 1 + self.binary]
        if not names:
            raise InputError("every gate is fixed; name what to sweep with --gates")
        require_known(names, [*gates, *conductor.axes])
        for name in names:
            if self.binary and name not in free:
                raise InputError(f"--binary switches gates that have a swing, and {name} has none")
            if self.fly and name not in gates:
                raise InputError(f"--fly moves gates only, and {name} is none")
            if name not in free and not (str(self.start).strip() and str(self.stop).strip()):
                raise InputError(f"{name} has no swing, so it needs --start and --stop")
            if self.over and name == parse_over(self.over)[0]:
                raise InputError(f"{name} cannot be both swept and set by --over")
        most = _MOST_BINARY_GATES if self.binary else 2
        if len(names) > most or len(set(names)) < len(names):
            raise InputError(f"--gates takes up to {most} different gates, not {self.gates!r}")
        return names

    def _ends(self, conductor: "ConductorBackend") -> tuple[Floats, Floats]:
        """The first and the last value of each axis; with --binary, of the amplitude."""
        gates = conductor.limits.names
        rest, swing = (
            np.array([own[gates.index(name)] if name in gates else 0 for name in self._names])
            for own in (conductor.operating_point, conductor.swing)
        )
        if self.binary:
            usual = np.zeros(1), swing.min(keepdims=True)
        else:
            usual = rest - swing, rest + swing
        low, high = self._values("start", usual[0]), self._values("stop", usual[1])
        mixed = len({name in gates for name in self._names}) > 1
        if mixed and min(len(str(text).split()) for text in (self.start, self.stop)) < 2:
            raise InputError(
                "a gate and another axis need a --start and a --stop each, as in '0 1'"
            )
        if np.any(low == high):
            raise InputError("--start and --stop must differ")
        if self.binary and max(abs(low), abs(high)) > swing.min():
            raise InputError(
                "with --binary, --start and --stop are offsets from the operating point, "
                f"and must stay within the swing of {swing.min():g} V"
            )
        return low, high

    def _values(self, flag: str, usual: Floats) -> Floats:
        text = str(getattr(self, flag)).strip()
        try:
            values = np.array([float(part) for part in text.split()] if text else usual)
            if np.isfinite(values).all():
                return np.broadcast_to(values, usual.shape)
        except ValueError:
            pass
        each = ", or one for each gate with a space between" if len(usual) > 1 else ""
        raise InputError(f"--{flag} must be a voltage such as -0.25{each}, not {text!r}")
