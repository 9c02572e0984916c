"""A map that a lab has measured, as a sample to compute with."""

import hashlib
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from pydantic import Field, field_validator
from scipy.interpolate import RectBivariateSpline

from mesoq.errors import InputError
from mesoq.files import Json
from mesoq.instruments.backends.simulated import ComputedConductor
from mesoq.instruments.station.schema import NotNegative, Number, Positive, Strict, Text, checked
from mesoq.instruments.station.settings import ConductorSettings, Gate
from mesoq.simulators.smoothing import smoothed
from mesoq.typing import Floats, Integers

_LEAST_POINTS = 12  # along each axis; fewer cannot tell noise from signal
_UNEVEN = 0.4  # of a step, by which rounding in the file may change it
_SCATTER = 0.1  # of a step: voltages that were read back lie closer than this


class MappedSettings(Strict):
    """What a station file says about a map. Columns go by name, or by position from zero."""

    data: str  # a relative path starts at the station file
    gates: list[Text]
    signal: Text
    scale_V: Positive = 1.0
    scale_e2_h: Number = 1.0
    noise_e2_h: NotNegative | None = None  # of one reading; by default, the map's own
    format: dict[str, Text] = Field(default_factory=dict)  # as the flags of `learn`

    @field_validator("gates")
    @classmethod
    def _are_two(cls, gates: list[str]) -> list[str]:
        if len(gates) != 2:
            raise ValueError("a map has two axes; name the column of each")
        return gates


class MappedConductor(ComputedConductor):
    """The map, smoothed to what its noise supports, with fresh noise on each reading.

    The gates swing over the whole map, about its middle.
    """

    Settings = MappedSettings

    def __init__(self, name: str, **init: Any) -> None:
        super().__init__(name, **init)
        self._init["data"] = str(self.file)  # so that a pickled copy finds it from anywhere
        self.reseed(0)

    def resolve(self, given: MappedSettings) -> ConductorSettings[Gate]:
        """Read the map, and take the gates from its axes."""
        from mesoq.reservoir.series import TableFormat, load_series

        if unknown := given.format.keys() - vars(TableFormat()).keys():
            raise InputError(f"format has no key {min(unknown)}: {', '.join(vars(TableFormat()))}")
        self.file = self.station.located(given.data)
        if not self.file.is_file():
            raise InputError(f"the map {self.file} does not exist")
        form = TableFormat.of({**given.format, "time": "none"})
        table = load_series(self.file, [*given.gates, given.signal], format=form)
        names = table.columns[:2]
        try:
            axes, measured = _grid(table.values[:, :2], table.values[:, 2], names)
        except InputError as error:
            raise InputError(f"{self.file}: {error}") from None

        conductance, noise = smoothed(given.scale_e2_h * measured)
        volts = [given.scale_V * axis for axis in axes]
        self.noise_e2_h = noise if given.noise_e2_h is None else given.noise_e2_h
        self._map = RectBivariateSpline(*volts, conductance)
        self._digest = hashlib.sha256(np.float32(given.scale_e2_h * measured).tobytes()).hexdigest()
        gates = {
            name: {
                "range_V": (axis[0], axis[-1]),
                "operating_point_V": (axis[0] + axis[-1]) / 2,
                "swing_V": np.ptp(axis) / 2,
                "park_V": (axis[0] + axis[-1]) / 2,
            }
            for name, axis in zip(_gate_names(names), volts, strict=True)
        }
        found = {"sample": f"map {self.file.name}"[:200], "cooldown": "none", "gates": gates}
        return checked(ConductorSettings[Gate], found, str(self.file))

    def reseed(self, seed: int | Sequence[int]) -> None:
        """Restart the read noise."""
        self._noise = np.random.default_rng(seed)

    def answer(self, patterns: Floats) -> Floats:
        """The map's conductances (n,), with noise."""
        return np.asarray(self._noise.normal(self._map.ev(*patterns.T), self.noise_e2_h))

    def describe(self) -> Json:
        """Also which map it is, so that no run resumes on another."""
        found = {"digest": self._digest[:16], "noise_e2_h": float(f"{self.noise_e2_h:.4g}")}
        return super().describe() | {"map": found}


def _grid(places: Floats, signal: Floats, names: Sequence[str]) -> tuple[list[Floats], Floats]:
    """The two even axes, and the signal on them, from rows (n, 2) in any order."""
    (first, row), (second, column) = map(_axis, places.T, names)
    counts = np.zeros((len(first), len(second)), int)
    np.add.at(counts, (row, column), 1)
    for wrong, cause in (
        (counts == 0, "has holes: it lacks"),
        (counts > 1, "is no map: it repeats"),
    ):
        for i, j in np.argwhere(wrong)[:1]:
            raise InputError(
                f"it {cause} {wrong.sum():,} of its {wrong.size:,} points, such as "
                f"{names[0]} = {first[i]:g}, {names[1]} = {second[j]:g}"
            )
    grid = np.empty(counts.shape)
    grid[row, column] = signal
    return [first, second], grid


def _axis(values: Floats, name: str) -> tuple[Floats, Integers]:
    """An axis's even points, and which of them each row has."""
    different, which = np.unique(values, return_inverse=True)
    gaps = np.diff(different, prepend=different[0])
    step = np.sort(gaps)[1 - _LEAST_POINTS :][0]  # the few larger ones may be holes
    which = np.cumsum(gaps > _SCATTER * step)[which]
    levels = np.bincount(which, values) / np.bincount(which)
    if len(levels) < _LEAST_POINTS or np.median(np.bincount(which)) < _LEAST_POINTS:
        raise InputError(
            f"{name} is no axis of a map: it has {len(levels):,} different values in "
            f"{len(values):,} rows, where an axis has {_LEAST_POINTS} or more, each many times"
        )
    steps = np.diff(levels) / np.median(np.diff(levels))
    for at in np.flatnonzero(np.abs(steps - 1) > _UNEVEN)[:1]:
        raise InputError(
            f"it has holes, or is no even grid: the steps of {name} are uneven after {levels[at]:g}"
        )
    return np.linspace(values.min(), values.max(), len(levels)), which


def _gate_names(columns: Sequence[str]) -> list[str]:
    """The columns' first words, as in "P4 (mV)", where those can name gates; else g1 and g2."""
    names = [re.findall(r"[A-Za-z]\w{0,39}|", column, re.ASCII)[0] for column in columns]
    is_usable = all(names) and names[0].lower() != names[1].lower()
    return names if is_usable else ["g1", "g2"]
