"""``mesoq run sweep``: the conductance against one or two gates or further axes."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from pymeasure.experiment import BooleanParameter, IntegerParameter, Parameter

from mesoq.batches import InOrder
from mesoq.errors import InputError
from mesoq.files import Json
from mesoq.procedures.base import Experiment
from mesoq.procedures.curves import MAIN, Quantity, Setpoints, signal_figures
from mesoq.procedures.outcome import Figure, Outcome, Plan
from mesoq.procedures.over import axes_left, parse_over
from mesoq.procedures.transport.figures.sweep import binary_figure
from mesoq.procedures.transport.planning import Batch, conductor_plan
from mesoq.reservoir.device.probe import listed_gates, require_known
from mesoq.reservoir.device.tables import MAX_READINGS
from mesoq.typing import Floats

if TYPE_CHECKING:
    from mesoq.instruments import ConductorBackend
    from mesoq.procedures.context import Run

_MOST_BINARY_GATES = 5
_STAGE = "sweep"
_SPAN = "{0.name} from {1:g} to {2:g} {0.unit}"
_WAYS = ("forwards", "backwards")


class Sweep(Experiment):
    """Measure a curve or a map against gates, field, bias or temperature."""

    name = "sweep"
    draws_each_value = True

    gates = Parameter(
        "Gates or axes",
        default="",
        description="A name, or two with a comma, the fast one first. Gates joined by + take the "
        "same voltage. Without it: the first gate.",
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
        rest = dict(zip(conductor.limits.names, conductor.operating_point, strict=True))
        swing = dict(zip(rest, conductor.swing, strict=True))
        groups = self._groups = self._chosen(conductor, swing)
        lines = 2 ** len(groups) if self.binary else self.points ** (len(groups) - 1)
        count = lines * self.points * self.passes
        if count > MAX_READINGS:
            raise InputError(f"the sweep is too large: the limit is {MAX_READINGS:,} readings")
        if self.binary:
            swept = self._words(rest, swing)
            line = ", ".join(groups)
        else:
            swept = self._grid(conductor, rest, swing)
            line = ", ".join(map(_SPAN.format, self._setpoints, self._start, self._stop))
        # Every second line runs backwards, and every second pass, so that no gate flies back.
        path = np.arange(lines * self.points).reshape(lines, -1)
        path[1::2] = path[1::2, ::-1]
        self._order = np.resize(np.append(path, np.flip(path)), count)
        visited: dict[str, Floats] = {}
        for names, values in zip(groups.values(), swept, strict=True):
            visited |= dict.fromkeys(names, values.ravel()[self._order])
        run.swept.update(visited)
        self._patterns = np.column_stack([np.full(count, visited.pop(g, rest[g])) for g in rest])
        leading = () if self.binary else tuple(names[0] for names in reversed(groups.values()))
        self._how = InOrder(leading, visited, self.fly)
        conductor.estimate(self._patterns, self._how)
        told = [f"Sweep: {line}.", f"Read: {', '.join(['the conductance', *conductor.channels])}."]
        told += axes_left(conductor, {name: values[-1] for name, values in visited.items()})
        return conductor_plan(
            conductor, [Batch(self._patterns, how=self._how)], told, over=self.over
        )

    def compute(self, run: "Run") -> Outcome:
        """Measure the points in their order, and draw each signal."""
        channels = run.conductor.channels
        in_time = run.measure(_STAGE, self._patterns, self._how, list(channels))
        run.last_reading_taken()
        signals = [MAIN, *(Quantity(*channel) for channel in channels.items())]
        by_point = self._order.reshape(self.passes, -1).argsort()
        passes = {  # each is (passes, points), with the points in the order of the setpoints
            signal: np.take_along_axis(values.reshape(self.passes, -1), by_point, 1)
            for signal, values in zip(signals, np.atleast_2d(in_time.T), strict=True)
        }
        means = {s: values.mean(axis=0).reshape(-1, self.points) for s, values in passes.items()}
        summary = [
            f"{signal.label}: mean {mean.mean():.4g}, standard deviation {mean.std():.3g}, "
            f"from {mean.min():.4g} to {mean.max():.4g}."
            for signal, mean in means.items()
        ]
        mean = means[MAIN]
        metrics = {"mean_e2_h": mean.mean(), "deviation_e2_h": mean.std(), "points": mean.size}
        used: Json = {
            "gates": list(self._groups),
            "start": self._start,
            "stop": self._stop,
        }
        chosen = {name: value for name, value in used.items() if getattr(self, name) == ""}
        if self.binary:
            figures = [binary_figure(used["gates"], self._amplitudes, means[s], s) for s in signals]
        elif len(self._groups) == 2:
            figures = self._figures(run, {signal: {"": means[signal]} for signal in signals})
        else:
            ways = list(enumerate(_WAYS[: self.passes]))
            curves = {s: {way: passes[s][n::2].mean(axis=0) for n, way in ways} for s in signals}
            figures = self._figures(run, curves)
        return Outcome(summary, metrics, figures=figures, chosen=chosen)

    def _figures(self, run: "Run", signals: dict[Quantity, dict[str, Floats]]) -> list[Figure]:
        caption = (
            f"{{}} against {' and '.join(self._groups)}. "
            "Any other gates stood at their operating points."
        )
        if run.conductor.moves_hardware and run.journal.counts()["fitted"]:
            caption += " The values are fitted to a flying scan."
        jumps = self._order[run.journal.jumps(_STAGE)].tolist()
        return signal_figures(_STAGE, caption, self._setpoints, signals, jumps)

    def _chosen(
        self, conductor: "ConductorBackend", swing: dict[str, float]
    ) -> dict[str, list[str]]:
        """What is swept, with the names of the gates that each stands for, or of its axis."""
        free = [name for name in swing if swing[name]]
        joined = re.sub(r" ?\+ ?", "+", " ".join(listed_gates(self.gates)))
        typed = joined.split() or free[: 2 if self.binary else 1]
        if not typed:
            raise InputError("every gate is fixed; name what to sweep with --gates")
        groups = {group: group.split("+") for group in typed}
        names = "+".join(typed).split("+")
        require_known(names, [*swing, *conductor.axes])
        for name in names:
            if name not in groups and (self.binary or name not in swing):
                raise InputError(
                    f"{name} cannot be joined by +, which is for gates in a plain sweep"
                )
            if self.binary and name not in free:
                raise InputError(f"--binary switches gates that have a swing, and {name} has none")
            if self.fly and name not in swing:
                raise InputError(f"--fly moves gates only, and {name} is none")
            if name not in free and not self._typed_ends:
                raise InputError(f"{name} has no swing, so it needs --start and --stop")
            if self.over and name == parse_over(self.over)[0]:
                raise InputError(f"{name} cannot be both swept and set by --over")
        most = _MOST_BINARY_GATES if self.binary else 2
        if len(groups) > most or len(set(names)) < len(names):
            raise InputError(f"--gates takes up to {most} different gates, not {self.gates!r}")
        return groups

    def _grid(
        self, conductor: "ConductorBackend", rest: dict[str, float], swing: dict[str, float]
    ) -> Sequence[Floats]:
        """The value of each swept group or axis, as (lines, points)."""
        ends = []
        for group, names in self._groups.items():
            low = max(rest.get(name, 0) - swing.get(name, 0) for name in names)
            high = min(rest.get(name, 0) + swing.get(name, 0) for name in names)
            ends.append((low, high))
            if low >= high and not self._typed_ends:
                raise InputError(
                    f"the swings of {group} share no voltages; give --start and --stop"
                )
        values = self._spaced(*np.transpose(ends))
        axes = conductor.axes
        units = [axes[group].unit if group in axes else "V" for group in self._groups]
        is_mixed = len({group in axes for group in self._groups}) > 1
        if is_mixed and self._typed_ends < 2:
            raise InputError(
                "a gate and another axis need a --start and a --stop each, as in '0 1'"
            )
        self._setpoints = list(map(Setpoints, self._groups, units, values))
        return np.meshgrid(*values)

    def _words(self, rest: dict[str, float], swing: dict[str, float]) -> Sequence[Floats]:
        """The voltage of each gate, as (words, amplitudes)."""
        names = list(self._groups)
        reach = min(swing[name] for name in names)
        (self._amplitudes,) = self._spaced([0], [reach])
        if abs(self._amplitudes).max() > reach:
            raise InputError(
                "with --binary, --start and --stop are offsets from the operating point, "
                f"and must stay within the swing of {reach:g} V"
            )
        words = np.arange(2 ** len(names))
        return [
            rest[name] + np.outer(words >> bit & 1, self._amplitudes)
            for bit, name in enumerate(names)
        ]

    def _spaced(self, usual_start: ArrayLike, usual_stop: ArrayLike) -> Floats:
        """Evenly spaced values from --start to --stop, as (gates or axes, points)."""
        self._start = self._values("start", usual_start)
        self._stop = self._values("stop", usual_stop)
        if np.any(self._start == self._stop):
            raise InputError("--start and --stop must differ")
        return np.linspace(self._start, self._stop, self.points, axis=1)

    @property
    def _typed_ends(self) -> int:
        """For how many gates or axes both --start and --stop were given."""
        return min(len(str(end).split()) for end in (self.start, self.stop))

    def _values(self, flag: str, usual: ArrayLike) -> Floats:
        typed = getattr(self, flag)
        with suppress(ValueError):
            values = np.asarray_chkfinite(str(typed).split() or usual, float)
            return np.broadcast_to(values, np.shape(usual))
        each = ", or one for each gate with a space between" if np.size(usual) > 1 else ""
        raise InputError(f"--{flag} must be a voltage such as -0.25{each}, not {typed!r}")
