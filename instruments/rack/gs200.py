"""A Yokogawa GS200, which reads back its level whatever its output does."""

from mesoq.errors import InputError
from mesoq.files import Json
from mesoq.instruments.rack.sources import Source

_RESOLUTION_V = {0.01: 1e-7, 0.1: 1e-6, 1.0: 1e-5, 10.0: 1e-4, 30.0: 1e-3}
_LIMITING = 1 << 10 | 1 << 11  # in the condition register: at the low and at the high limit


class Gs200(Source):
    """The one output of a GS200, as a voltage source in a fixed range."""

    level = "voltage"

    def conditions(self) -> Json:
        """The output's range."""
        return {"range_V": self._ask_reach()}

    def _set(self, value: float) -> None:
        """Without the driver's two questions: a change of mode or range shows in the read-back."""
        self._parameter.validate(value)
        self._owner.write(f":SOUR:LEV {value:.5e}")

    def _ask_resolution(self) -> float:
        if not self._ask_gives_volts():
            raise InputError(f"{self._title}: {self.link.name} is set up as a current source")
        return _RESOLUTION_V[self._ask_reach()]

    def _ask_reach(self) -> float:
        """The driver refuses what the instrument could give beyond its nominal range."""
        return float(self._owner.ask(":SOUR:RANG?"))

    def _ask_gives_volts(self) -> bool:
        return {"VOLT": True, "CURR": False}[self._owner.source_mode()]

    def _ask_for_a_wrong_mode(self) -> list[str]:
        return [] if self._ask_gives_volts() else [f"{self.link.name} is a current source now"]

    def _ask_wrong_settings(self) -> list[str]:
        wrong_mode = self._ask_for_a_wrong_mode()
        if not wrong_mode and (self._owner.auto_range() or self._owner.ramp_mode() != "JUMP"):
            return [f"{self.link.name} must neither change its range nor ramp by itself"]
        return wrong_mode

    def _ask_why_not_to_write(self) -> list[str]:
        return self._ask_for_a_wrong_mode() or super()._ask_why_not_to_write()

    def _ask_output_problems(self) -> list[str]:
        if off := super()._ask_why_not_to_write():
            return off
        if int(self._owner.ask(":STAT:COND?")) & _LIMITING:
            return [f"{self.link.name} is at its current limit, so the line is shorted"]
        return []
