"""``mesoq run sweep``"""

from typing import TYPE_CHECKING

import numpy as np
from pymeasure.experiment import BooleanParameter, IntegerParameter, Parameter

from mesoq.errors import InputError
from mesoq.procedures.base import Experiment
from mesoq.procedures.outcome import Outcome, Plan
from mesoq.procedures.transport.figures.sweep import binary_figure, line_figure, map_figure
from mesoq.procedures.transport.planning import Batch, conductor_plan
from mesoq.reservoir.device.patterns import binary_offsets
from mesoq.reservoir.device.tables import MAX_READINGS
from mesoq.typing import Floats

if TYPE_CHECKING:
    from mesoq.procedures.context import Run

_MOST_BINARY_GATES = 5


class Sweep(Experiment):
    """Measure the conductance against one gate or two, or for each binary encoding against V."""

    name = "sweep"

    gates = Parameter(
        "Gates",
        default="",
        description="One name, or two with a comma. Without it: the first, or two with --binary.",
    )
    start = Parameter(
        "Start",
        default="",
        description="In V; 'A B' gives each gate its own. Without it: the swing's low end.",
    )
    stop = Parameter("Stop", default="", description="Likewise. Without it: the swing's high end.")
    points = IntegerParameter(
        "Points", default=101, minimum=2, maximum=1_000_000, description="For each gate or curve."
    )
    passes = IntegerParameter(
        "Passes", default=1, minimum=1, maximum=1000, description="Every second one runs backwards."
    )
    binary = BooleanParameter(
        "Binary encodings",
        default=False,
        description="A curve for each word of bits. --start and --stop are then a 1's offset.",
    )

    def prepare(self, run: "Run") -> Plan:
        conductor = run.conductor
        self._names = self._chosen(conductor.limits.names)
        columns = [conductor.limits.names.index(name) for name in self._names]
        rest, swing = conductor.operating_point[columns], conductor.swing[columns]
        lines = 2 ** len(columns) if self.binary else self.points ** (len(columns) - 1)
        if lines * self.points * self.passes > MAX_READINGS:
            raise InputError(f"the sweep is too large: the limit is {MAX_READINGS:,} readings")
        ends = (
            (np.zeros(1), swing.min(keepdims=True)) if self.binary else (rest - swing, rest + swing)
        )
        low, high = (
            self._volts(flag, end) for flag, end in zip(("start", "stop"), ends, strict=True)
        )
        if np.any(low == high):
            raise InputError("--start and --stop must differ")
        if self.binary and max(abs(low), abs(high)) > swing.min():
            raise InputError(
                "with --binary, --start and --stop are offsets from the operating point, "
                f"and must stay within the swing of {swing.min():g} V"
            )
        self._axes = np.linspace(low, high, self.points).T
        if self.binary:
            amplitudes = np.repeat(self._axes.T, len(columns), axis=1)
            words = binary_offsets(len(columns), amplitudes).reshape(self.points, lines, -1)
            swept = rest + words.swapaxes(0, 1)
        else:
            swept = np.stack(np.meshgrid(*self._axes), axis=-1)
        # Every second line runs backwards, so that no gate flies back.
        path = np.arange(lines * self.points).reshape(lines, -1)
        path[1::2] = path[1::2, ::-1]
        self._orders = np.array([path.ravel()[:: (-1) ** n] for n in range(self.passes)])
        volts = self._patterns = np.tile(conductor.operating_point, (self._orders.size, 1))
        volts[:, columns] = swept.reshape(-1, len(columns))[self._orders.ravel()]
        conductor.estimate(volts)
        return conductor_plan(conductor, [Batch(volts)], [f"Sweep: {', '.join(self._names)}."])

    def compute(self, run: "Run") -> Outcome:
        in_time = run.measure("sweep", self._patterns)
        passes = np.empty(self._orders.shape)
        np.put_along_axis(passes, self._orders, in_time.reshape(passes.shape), axis=1)
        mean = passes.mean(axis=0)
        if self.binary:
            curves = mean.reshape(-1, self.points)
            figure = binary_figure(self._names, self._axes[0], curves)
        elif len(self._names) == 2:
            figure = map_figure(self._names, self._axes, mean.reshape(self.points, -1))
        else:
            figure = line_figure(self._names[0], self._axes[0], passes)
        summary = (
            f"Conductance: mean {mean.mean():.4g} e²/h, standard deviation {mean.std():.3g}, "
            f"from {mean.min():.4g} to {mean.max():.4g}."
        )
        metrics = {"mean_e2_h": mean.mean(), "deviation_e2_h": mean.std(), "points": len(mean)}
        return Outcome([summary], metrics, figures=[figure])

    def _chosen(self, known: tuple[str, ...]) -> list[str]:
        names = self.gates.replace(",", " ").split() or list(known[: 1 + self.binary])
        for name in names:
            if name not in known:
                raise InputError(f"there is no gate {name!r}; the station has {', '.join(known)}")
        most = _MOST_BINARY_GATES if self.binary else 2
        if len(names) > most or len(set(names)) < len(names):
            raise InputError(f"--gates takes up to {most} different gates, not {self.gates!r}")
        return names

    def _volts(self, flag: str, usual: Floats) -> Floats:
        text = str(getattr(self, flag)).strip()
        try:
            volts = np.array([float(part) for part in text.split()] if text else usual)
            if np.isfinite(volts).all():
                return np.broadcast_to(volts, usual.shape)
        except ValueError:
            pass
        each = ", or one for each gate with a space between" if len(usual) > 1 else ""
        raise InputError(f"--{flag} must be a voltage such as -0.25{each}, not {text!r}")
