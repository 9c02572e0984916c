"""Which station and sample the window drives, read from the file without opening anything."""

from pathlib import Path

from mesoq import instruments
from mesoq.instruments.station.file import naming, read_station

# A map and a replay name no sample, but the file that holds it.
_TITLES = {"sample": "Sample", "cooldown": "Cooldown", "data": "Map", "run": "Replay of"}


def describe_station(path: Path) -> tuple[str, bool]:
    """The text for the banner, and whether runs will move real hardware."""
    with naming(path):
        entries = read_station(path).entries
    parts = []
    hardware = False
    if "conductor" in entries:
        kind, settings = instruments.check_entry(path, "conductor")
        hardware = getattr(kind, "moves_hardware", False)
        parts = [f"{_TITLES[key]}: {value}" for key, value in settings if key in _TITLES]
        parts.append(f"{kind.__name__}, {'which moves a rack' if hardware else 'no hardware'}")
    if "circuit" in entries:
        circuit = entries["circuit"].init
        named = (circuit.get("engine", "mesoq"), circuit.get("target"), circuit.get("device"))
        parts.append("Circuit: " + " ".join(str(word) for word in named if word))
    return "   |   ".join(parts) + f"\nStation: {path}", hardware
