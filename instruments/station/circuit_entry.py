"""The circuit engine as a QCoDeS instrument, kept apart since QCoDeS takes a second to import."""

from dataclasses import asdict
from typing import Any

from mesoq.instruments.station.circuit_settings import CircuitSettings
from mesoq.instruments.station.loading import StationEntry
from mesoq.simulators.engine import Engine


class Circuit(StationEntry):
    """Builds ``engine``. A subclass with its own ``Settings`` and ``build`` adds another kind."""

    Settings = CircuitSettings

    def __init__(self, name: str, **init: Any) -> None:
        super().__init__(name, **init)
        self.engine = self.build()
        self.metadata.update(asdict(self.engine.describe()))

    def build(self) -> Engine:
        """The engine that ``self.settings`` describe."""
        engine: Engine = self.settings.build()
        return engine
