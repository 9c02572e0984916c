"""Virtual SR830 and SR860 lock-ins, with the settings that falsify a reading, and their buffers."""

import math
from abc import abstractmethod
from itertools import product
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from mesoq.instruments.cryostat.options import TIME_CONSTANTS
from mesoq.instruments.cryostat.readout import Readout
from mesoq.instruments.cryostat.sample import AMPLITUDE_V, EXCITATION_DIVIDER, Sample
from mesoq.typing import Floats

_QUADRATURE = 0.01  # the lines' capacitance turns the phase a little
_STRAY_E2_H = 0.01  # and carries some current past a sample that is pinched off
_BEAT_HZ = 0.02  # between two oscillators that are set alike
_AUXILIARY_V = 0.8  # what the ratio function divides by
_UNLOCKED = 1 << 3
_FULL_SCALES = [digit * 10.0**power for power in range(-9, 1) for digit in (1, 2, 5)][:28]

Phasors = NDArray[np.complex128]


class Lockin(Readout):
    """One that ``excites`` the sample reads its current, and any other the voltage probes."""

    defaults: ClassVar[dict[str, str]]
    words: ClassVar[dict[str, tuple[str, ...]]] = {}  # the names that a setting's codes have
    indexed: ClassVar[tuple[str, ...]]  # settings that X, Y and R each have
    first_time_constant: ClassVar[int]  # the code of 10 us
    first_axis: ClassVar[int]  # the code of X
    reference: ClassVar[tuple[str, str, str]]  # the setting, and its internal and external codes
    input_overload: ClassVar[int]
    falsifying: ClassVar[dict[str, str]]  # the keys that each fault presses
    idle_replies: ClassVar = {"OAUX?": "0.0", "AUXV?": "0.0", "CDSP?": "0", "ENBW?": "1.0"}

    def __init__(self, sample: Sample, excites: bool, column: int = 0) -> None:
        options = sample.options
        self._excites = excites
        is_last = excites != options.four_terminals
        code = np.isclose(TIME_CONSTANTS, options.time_constant).argmax()
        self.settings = self.defaults | {
            "OFLT": str(code + self.first_time_constant),
            "OFSL": str(options.slope // 6 - 1),
            "SLVL": str(AMPLITUDE_V),
            "FREQ": "1777.0",
            "HARM": "1",
            "PHAS": f"{options.phase if is_last else 0:g}",
            "SYNC": "0",
            "ISRC": "0",
            "IGND": "0",
            "ICPL": "0",
            self.reference[0]: self.reference[1 if excites else 2],
        }
        self._sound: dict[str, str] = {}  # settings as they were before a fault
        self._latched = 0
        self._touched = False
        super().__init__(sample, AMPLITUDE_V * EXCITATION_DIVIDER if excites else 0.0, column)

    def press(self, command: str) -> None:
        """Change a setting as a hand on the front panel would."""
        self.respond(command)
        self._touched = True

    def suffer(self, kind: str) -> None:
        """Spoil the next reading, or press a key that falsifies all that follow."""
        if kind in ("overload", "unlock"):
            self.spoil_next |= self.input_overload if kind == "overload" else _UNLOCKED
        else:
            self._sound = self._sound or dict(self.settings)
            self.press(self.falsifying[kind])

    def heal(self) -> None:
        """Set back what the faults have changed."""
        super().heal()
        self.settings.update(self._sound)
        self._sound = {}
        self._drive()

    @abstractmethod
    def edge(self, rising: bool) -> None:
        """The level at the trigger input changes."""

    @abstractmethod
    def _work_buffer(self, name: str, arguments: list[str]) -> str | bytes | None:
        """Obey a command that is neither a setting nor a reading."""

    @abstractmethod
    def _displayed(self, z: Phasors) -> Phasors:
        """X + iY after the input and output stages, whose overloads are latched."""

    @abstractmethod
    def _buffered(self, values: Floats) -> Floats:
        """The columns of X, Y, R and theta that the buffer keeps."""

    def _nominal_time_constant(self) -> float:
        code = int(self.settings["OFLT"]) - self.first_time_constant
        return (1, 3)[code % 2] * 10.0 ** (code // 2 - 5)

    def _poles(self) -> int:
        return int(self.settings["OFSL"]) + 1

    def _signal(self, conductance: Floats, bias: Floats) -> Floats:
        if self._excites:
            return self.sample.current_signal(conductance)
        return self.sample.voltage_signal(conductance)

    def _respond(self, header: str, argument: str) -> str | bytes | None:
        name, query, attached = header.partition("?")
        arguments = [part.strip() for part in (attached + argument).split(",")]
        if name in self.indexed:
            axis = self._axis(arguments.pop(0))
            name += str(axis or "")
        if query and name in ("SNAP", "OUTP"):
            values = self._values(np.array([self.clock.now]), *self._read())[0]
            return ",".join(f"{values[self._axis(axis)]:.6e}" for axis in arguments)
        if query and name == "LIAS":
            status = self._latched
            self._latched = 0
            return str(status)
        if query and name == "*ESR" and arguments == ["6"]:
            touched = self._touched
            self._touched = False
            return str(int(touched))
        if name not in self.settings:
            return self._work_buffer(name + query, arguments)
        if query:
            return self.settings[name]
        self._set(name, arguments)
        return None

    def _axis(self, word: str) -> int:
        return "XYR".index(word) if word.isalpha() else int(word) - self.first_axis

    def _set(self, name: str, arguments: list[str]) -> None:
        words = self.words.get(name, ("OFF", "ON"))
        codes = [str(words.index(word)) if word in words else word for word in arguments]
        if all(math.isfinite(float(code)) for code in codes):
            self.sample.catch_up()
            self.settings[name] = ",".join(codes)
            self._drive()

    def _drive(self) -> None:
        if self._excites:
            self.sample.amplitude = float(self.settings["SLVL"])
            self.sample.dc_level = float(self.settings.get("SOFF", 0))

    def _store(self, times: Floats, signal: Floats, noise: Floats) -> None:
        self.buffer.add(self._buffered(self._values(times, signal, noise)))

    def _values(self, times: Floats, signal: Floats, noise: Floats) -> Floats:
        """X, Y, R and theta, as (n, 4)."""
        pinches = self._excites and self.options.pinch_off is not None
        stray = self.sample.current_signal(_STRAY_E2_H) if pinches else 0.0
        z = signal + noise[:, 0] + 1j * (_QUADRATURE * signal + stray + noise[:, 1])
        z *= np.exp(-1j * math.radians(float(self.settings["PHAS"])))
        if not self._excites and self.settings[self.reference[0]] == self.reference[1]:
            z *= np.exp(1j * (0.2 + 2 * math.pi * _BEAT_HZ * times))
        z = self._displayed(z)
        if self.spoil_next:
            z[-1] *= 0.9  # wrong, yet plausible: only the status gives it away
            self._latched |= self.spoil_next
            self.spoil_next = 0
        return np.array([z.real, z.imag, np.abs(z), np.angle(z, deg=True)]).T

    def _clip(self, z: Phasors, most: float, bit: int) -> Phasors:
        if np.abs(z.real).max() <= most:
            return z
        self._latched |= bit
        return np.asarray(z.real.clip(-most, most) + 1j * z.imag)


class Sr830(Lockin):
    """Its two buffers hold the displays, and it answers only on the interface that OUTX names."""

    driver = "qcodes.instrument_drivers.stanford_research.SR830"
    identity = "Stanford_Research_Systems,SR830,virtual,ver1.07"
    joins_replies = False
    transports = ("gpib",)
    defaults: ClassVar = {
        "SENS": "23",
        "SRAT": "4",
        **dict.fromkeys(["RMOD", "OUTX", "SEND"], "1"),
        **dict.fromkeys(["ILIN", "RSLP", "TSTR", "FAST"], "0"),
        **dict.fromkeys(["DDEF", "DDEF1"], "0,0"),
        **dict.fromkeys(["OEXP", "OEXP1", "OEXP2"], "0.00,0"),
    }
    indexed = ("DDEF", "OEXP")
    first_time_constant = 0
    first_axis = 1
    input_overload = 1 << 0
    reference = ("FMOD", "1", "0")
    falsifying: ClassVar = {"phase": "PHAS 40", "own_reference": "FMOD 1", "notch": "ILIN 3"}
    faults = ("overload", "unlock", *falsifying)
    leftovers = ("TSTR 1", "FAST 2")  # a scan waits for a trigger to start, and streams its data
    _ROOM = 16_383
    _FASTEST_HZ = 512
    _ON_TRIGGERS = 14
    _MAINS_HZ = 50.0
    _NOTCH_Q = 4.0
    _last_trigger = -math.inf

    def respond(self, command: str) -> str | bytes | None:
        """Obey one command. The reply is lost after ``OUTX 0``, and among streaming data."""
        reply = super().respond(command)
        is_streaming = self.settings["FAST"] != "0" and self.buffer.state == "running"
        return reply if self.settings["OUTX"] == "1" and not is_streaming else None

    def edge(self, rising: bool) -> None:
        """A rising edge triggers, unless it comes faster than 512 Hz. The sample comes late."""
        if rising and self.clock.now - self._last_trigger > 0.9999 / self._FASTEST_HZ:
            self._last_trigger = self.clock.now
            self.clock.after(-self.clock.now % (1 / self._FASTEST_HZ), self.buffer.trigger)

    def _work_buffer(self, name: str, arguments: list[str]) -> str | bytes | None:
        self.sample.catch_up()
        code = int(self.settings["SRAT"])
        match name:
            case "STRT":
                rate = None if code == self._ON_TRIGGERS else 2.0 ** (code - 4)
                waits = self.settings["TSTR"] == "1" and rate is not None
                self.buffer.start(self._ROOM, self.settings["SEND"] == "1", rate, waits)
            case "PAUS":
                self.buffer.stop()
            case "REST":
                self.buffer.clear()
            case "TRIG":
                self.edge(rising=True)
            case "SPTS?":
                return str(min(self.buffer.count, self._ROOM))
            case "TRCA?" | "TRCB?" | "TRCL?":
                channel, first, count = map(int, arguments)
                values = self.buffer.rows()[first : first + count, channel - 1]
                return _trace(name, values) if len(values) == count > 0 else None
        return None

    def _displayed(self, z: Phasors) -> Phasors:
        for harmonic in (1, 2):  # one bit for the notch at the mains, and one for twice that
            if int(self.settings["ILIN"]) & harmonic:
                ratio = float(self.settings["FREQ"]) / (harmonic * self._MAINS_HZ)
                z = z * (1 - 1 / (1 + 1j * self._NOTCH_Q * (ratio - 1 / ratio)))
        full_scale = _FULL_SCALES[1 + int(self.settings["SENS"])]
        x, y = (float(self.settings[name].split(",")[0]) for name in ("OEXP", "OEXP1"))
        return self._clip(z - complex(x, y) / 100 * full_scale, 1.09 * full_scale, 1 << 2)

    def _buffered(self, values: Floats) -> Floats:
        shown = [self.settings[name].split(",") for name in ("DDEF", "DDEF1")]
        columns = [part if code == "0" else part + 2 for part, (code, _) in enumerate(shown)]
        return values[:, columns] / [_AUXILIARY_V if ratio != "0" else 1 for _, ratio in shown]


def _trace(command: str, values: NDArray[np.float32]) -> str | bytes:
    """An SR830's buffer as text, as float32, or as pairs m, e of int16 that mean m 2^(e - 124)."""
    if command == "TRCA?":
        return "".join(f"{value:+.6e}," for value in values)
    if command == "TRCB?":
        return values.astype("<f4").tobytes()
    fraction, exponent = np.frexp(values)
    return np.column_stack([np.rint(fraction * 2**14), exponent + 110]).astype("<i2").tobytes()


class Sr860(Lockin):
    """Its capture is read in kilobytes, once it has stopped, and carries no status."""

    driver = "qcodes.instrument_drivers.stanford_research.SR860"
    identity = "Stanford_Research_Systems,SR860,virtual,V1.51"
    transports = ("vxi11", "gpib")
    indexed = ("COFA", "COFP", "CRAT", "CEXP")
    defaults: ClassVar = {
        "SCAL": "3",
        "IRNG": "2",
        "CAPTURELEN": "256",
        "REFZ": "1",
        "CUROVLDSTAT": "0",
        **dict.fromkeys(["IVMD", "ICUR", "ILVL", "ADVFILT", "SOFF", "CAPTURECFG", "RTRG"], "0"),
        **{name + axis: "0" for name, axis in product(indexed, ["", "1", "2"])},
    }
    words: ClassVar = {
        "CAPTURECFG": ("X", "XY", "RT", "XYRT"),
        "RSRC": ("INT", "EXT", "DUAL", "CHOP"),
    }
    first_time_constant = 2
    first_axis = 0
    input_overload = 1 << 4
    reference = ("RSRC", "0", "1")
    falsifying: ClassVar = {
        "phase": "PHAS 40",
        "own_reference": "RSRC 0",
        "ratio": "CRAT 0,1",
        "dc_level": "SOFF 5",
    }
    faults = ("overload", "unlock", *falsifying)
    leftovers = ("CAPTURECFG RT", "CAPTURERATE 20", "CAPTURESTART CONT, IMM")
    _INPUT_RANGES = (1.0, 0.3, 0.1, 0.03, 0.01)
    _COLUMNS = ([0], [0, 1], [2, 3], [0, 1, 2, 3])
    # By how many octaves the fastest capture lies below 1.25 MHz, for each time constant's code.
    _SLOWER = (0, 0, 0, 1, 2, 3, 4, 5, 5, 7, 9, 10, 12, 13)
    _STOPPING_S = 0.005  # to fill the last block of a capture
    _halvings = 0
    _stopped_at = -math.inf

    def edge(self, rising: bool) -> None:
        """A falling edge triggers."""
        if not rising:
            self.buffer.trigger()

    def _set(self, name: str, arguments: list[str]) -> None:
        if name == "CAPTURELEN":
            if not 1 <= int(arguments[0]) <= 4096:
                return
            arguments = [str(int(arguments[0]) + int(arguments[0]) % 2)]
        super()._set(name, arguments)

    def _work_buffer(self, name: str, arguments: list[str]) -> str | bytes | None:
        if name in ("FREQDET?", "FREQEXT?", "FREQINT?"):
            return self.settings["FREQ"]
        self.sample.catch_up()
        buffer = self.buffer
        length = 1024 * int(self.settings["CAPTURELEN"])
        row_bytes = 4 * len(self._COLUMNS[int(self.settings["CAPTURECFG"])])
        fastest = 1.25e6 / 2 ** self._SLOWER[min(int(self.settings["OFLT"]), len(self._SLOWER) - 1)]
        rate = fastest / 2**self._halvings
        filled = min(buffer.count, buffer.room) * row_bytes
        is_busy = buffer.state != "stopped" or self.clock.now < self._stopped_at
        match name:
            case "CAPTURERATEMAX?":
                return str(fastest)
            case "CAPTURERATE?":
                return str(rate)
            case "CAPTURERATE" if 0 <= int(arguments[0]) <= 20:
                self._halvings = int(arguments[0])
            case "CAPTURESTART":
                is_ring = arguments[0].startswith(("CONT", "1"))
                on_triggers = arguments[1].startswith(("SAM", "2"))
                waits = arguments[1].startswith(("TRI", "1"))
                buffer.clear()
                buffer.start(length // row_bytes, is_ring, None if on_triggers else rate, waits)
            case "CAPTURESTOP" if buffer.state != "stopped":
                buffer.stop()
                self._stopped_at = self.clock.now + self._STOPPING_S
            case "CAPTURESTAT?":
                flags = is_busy, buffer.count > 0, buffer.count >= buffer.room > 0
                return str(sum(flag << bit for bit, flag in enumerate(flags)))
            case "CAPTUREBYTES?":
                return str(filled)
            case "CAPTUREPROG?" if not is_busy:
                return str(2 * math.ceil(filled / 2048))
            case "CAPTUREGET?" if not is_busy and 0 < int(arguments[1]) <= 64:
                first, size = (1024 * int(argument) for argument in arguments)
                memory = buffer.rows().tobytes().ljust(length, b"\0")
                block = np.frombuffer(memory, "u1").take(range(first, first + size), mode="wrap")
                return f"#{len(str(size))}{size}".encode() + block.tobytes()
        return None

    def _displayed(self, z: Phasors) -> Phasors:
        z = self._clip(z, self._INPUT_RANGES[int(self.settings["IRNG"])], self.input_overload)
        full_scale = _FULL_SCALES[-1 - int(self.settings["SCAL"])]
        if self.settings["COFA"] == "1":
            z = z - float(self.settings["COFP"]) / 100 * full_scale
        if self.settings["CRAT"] == "1":
            z = z.real / _AUXILIARY_V + 1j * z.imag
        self._clip(z, full_scale, 1 << 0)  # that scales the analog outputs, and not what is read
        return z

    def _buffered(self, values: Floats) -> Floats:
        return values[:, self._COLUMNS[int(self.settings["CAPTURECFG"])]]
