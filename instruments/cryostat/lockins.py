"""Virtual SR830 and SR860 lock-ins, whose filters run in real time."""

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import ClassVar

from mesoq.instruments.cryostat.options import TIME_CONSTANTS
from mesoq.instruments.cryostat.sample import Sample
from mesoq.instruments.cryostat.sources import Device

_BANDWIDTHS = (1 / 4, 1 / 8, 3 / 32, 5 / 64)  # times 1 / tau, for one to four poles
_QUADRATURE = 0.01  # the lines' capacitance turns the phase a little


class Lockin(Device):
    defaults: ClassVar[dict[str, str]]
    first_time_constant: ClassVar[int]  # the code of 10 us
    axes: ClassVar[dict[str, int]]
    input_overload: ClassVar[int]

    def __init__(
        self, sample: Sample, signal: Callable[[float], float], noisy: bool, excites: bool
    ) -> None:
        super().__init__(sample)
        self._signal, self._noisy, self._excites = signal, noisy, excites
        wanted = sample.options.time_constant
        code = min(range(len(TIME_CONSTANTS)), key=lambda i: abs(TIME_CONSTANTS[i] - wanted))
        self.settings = self.defaults | {
            "OFLT": str(code + self.first_time_constant),
            "OFSL": str(sample.options.slope // 6 - 1),
            "SLVL": str(sample.amplitude),
            "FREQ": "1777.0",
            "HARM": "1",
            "PHAS": "0",
            "SYNC": "0",
            "ISRC": "0",
        }
        self._first_bandwidth = self._bandwidth()
        self._stages = [signal(sample.conductance)] * 4
        self.latched = self.trouble = 0
        self.spoil_next = 0  # status bits that the next reading will raise
        self.readings = 0
        self._touched = False
        sample.listeners.append(self._filter)

    def respond(self, command: str) -> str | None:
        name, query, argument = command.replace(" ?", "?").partition("?")
        with self.sample.lock:
            if query:
                return self._answer(name, [part.strip() for part in argument.split(",")])
            name, _, argument = command.partition(" ")
            if name in self.settings and math.isfinite(float(argument)):
                self.sample.advance()
                self.settings[name] = argument
                if name == "SLVL" and self._excites:
                    self.sample.amplitude = float(argument)
        return None

    def press(self, command: str) -> None:
        """Change a setting as a hand on the front panel would."""
        self.respond(command)
        self._touched = True

    def _answer(self, name: str, arguments: list[str]) -> str | None:
        if name in ("SNAP", "OUTP"):
            x, y = self._outputs()
            values = (x, y, math.hypot(x, y), math.degrees(math.atan2(y, x)))
            return ",".join(f"{values[self.axes[axis]]:.6e}" for axis in arguments)
        if name == "LIAS":
            status, self.latched = self.latched | self.trouble, 0
            return str(status)
        if name == "*ESR" and arguments == ["6"]:
            touched, self._touched = self._touched, False
            return str(int(touched))
        if name == "CUROVLDSTAT" and "SCAL" in self.settings:
            return str(self.trouble)
        return self.settings.get(name)

    def _time_constant(self) -> float:
        code = int(self.settings["OFLT"]) - self.first_time_constant
        return (1, 3)[code % 2] * 10.0 ** (code // 2 - 5)

    def _bandwidth(self) -> float:
        return _BANDWIDTHS[int(self.settings["OFSL"])] / self._time_constant()

    def _filter(self, seconds: float, conductance: float) -> None:
        """Exact for a constant input: e_k(t) = exp(-s) sum_j e_j s^(k-j) / (k-j)!, s = t / tau."""
        target, s = self._signal(conductance), seconds / self._time_constant()
        errors = [stage - target for stage in self._stages]
        weights = [math.exp(-s) * s**k / math.factorial(k) for k in range(4)]
        self._stages = [
            target + sum(errors[j] * weights[k - j] for j in range(k + 1)) for k in range(4)
        ]

    def _outputs(self) -> tuple[float, float]:
        sample = self.sample
        sample.advance()
        self.readings += 1
        x = self._stages[int(self.settings["OFSL"])]
        noise = self._noisy * sample.options.noise
        noise *= math.sqrt(self._bandwidth() / self._first_bandwidth)
        slope = (self._signal(sample.conductance * 1.0001) - self._signal(sample.conductance)) / (
            sample.conductance * 0.0001
        )
        x, y = (x, _QUADRATURE * x) + abs(slope) * noise * sample.rng.standard_normal(2)
        turn = math.radians(float(self.settings["PHAS"]))
        x, y = x * math.cos(turn) + y * math.sin(turn), y * math.cos(turn) - x * math.sin(turn)
        x = self._limited(x)
        if self.spoil_next | self.trouble:
            x *= 0.9  # wrong, yet plausible: only the status gives it away
            self.latched, self.spoil_next = self.latched | self.spoil_next, 0
        return float(x), float(y)

    @abstractmethod
    def _limited(self, x: float) -> float:
        """What is read of X, with the overloads that it causes latched."""

    def _clip(self, x: float, most: float, bit: int) -> float:
        self.latched |= bit * bool(abs(x) > most)
        return min(max(x, -most), most)


_FULL_SCALES = [digit * 10.0**power for power in range(-9, 1) for digit in (1, 2, 5)][:28]
_INPUT_RANGES = (1.0, 0.3, 0.1, 0.03, 0.01)


class Sr830(Lockin):
    identity = "Stanford_Research_Systems,SR830,virtual,ver1.07"
    defaults: ClassVar = {"SENS": "23", "SRAT": "4", "DDEF": "0,0", "OEXP": "0.00,0", "SPTS": "0"}
    first_time_constant = 0
    axes: ClassVar = {"1": 0, "2": 1, "3": 2, "4": 3}
    input_overload = 1 << 0

    def _limited(self, x: float) -> float:
        return self._clip(x, 1.09 * _FULL_SCALES[1 + int(self.settings["SENS"])], 1 << 2)


class Sr860(Lockin):
    identity = "Stanford_Research_Systems,SR860,virtual,V1.51"
    defaults: ClassVar = {
        "SCAL": "3",
        "IRNG": "2",
        "IVMD": "0",
        "ADVFILT": "0",
        "COFA": "0",
        "COFP": "0",
        "CAPTURERATEMAX": "1250000.0",
    }
    first_time_constant = 2
    axes: ClassVar = {"0": 0, "1": 1, "2": 2, "3": 3, "X": 0, "Y": 1, "R": 2}
    input_overload = 1 << 4

    def _limited(self, x: float) -> float:
        x = self._clip(x, _INPUT_RANGES[int(self.settings["IRNG"])], self.input_overload)
        # The sensitivity scales the analog outputs, and not the value that is read.
        self._clip(x, _FULL_SCALES[-1 - int(self.settings["SCAL"])], 1 << 0)
        return x
