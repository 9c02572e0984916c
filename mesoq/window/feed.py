"""Following a run folder from a thread, whichever process writes it."""

import time
from pathlib import Path

from mesoq.instruments.storage.database import Follower
from mesoq.procedures.curves import MAIN, Quantity
from mesoq.procedures.folder import READINGS, read_result
from mesoq.procedures.picture import Picture
from mesoq.typing import Floats
from mesoq.window.parts import poll

_SPARING = 5  # a growing map is flattened in a fifth of the time, since a run may share the process


class Feed:
    """The pictures of a run's batches by name, and its result in lines. It only reads."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.pictures: dict[str, Picture] = {}
        self.lines: list[str] = []
        self.newest: Picture | None = None  # that has had a reading
        self.computing: list[str] = []  # the signals that the run's task uses, if it is one
        self.to_flatten: tuple[str, Quantity] | None = None  # a batch and a signal
        self.flattened: tuple[tuple[str, Quantity], int, Floats] | None = None  # and its count
        self._may_flatten_at = 0.0
        self._followers: dict[Path, Follower] = {}
        self.close = poll(self._look)

    def _look(self) -> None:
        self._read_result()
        self._read_readings()
        self._flatten()

    def _read_result(self) -> None:
        result = read_result(self.folder)
        if (channels := result["parameters"].get("channels")) is not None:
            self.computing = [MAIN.name, *channels.replace(",", " ").split()]
        self.lines = [
            f"Following {self.folder}: {result['procedure']}, {result['status']}.",
            *(f"{event['time'][11:19]} {event['message']}" for event in result["events"]),
            *result["summary"],
            *filter(None, [result.get("error")]),
        ]

    def _read_readings(self) -> None:
        # A run along an axis has a database for each value.
        for path in [*self.folder.glob(READINGS), *sorted(self.folder.glob(f"*/{READINGS}"))]:
            if path not in self._followers:
                self._followers[path] = Follower(path)
            for stage, header, readings in self._followers[path].poll():
                name = stage if path.parent == self.folder else f"{path.parent.name}: {stage}"
                picture = self.pictures.get(name) or Picture(header)
                picture.add(readings)
                self.pictures = self.pictures | {name: picture}
                self.newest = picture

    def _flatten(self) -> None:
        if not (wanted := self.to_flatten):
            return
        picture = self.pictures[wanted[0]]
        began = time.monotonic()
        done, count, _ = self.flattened or (None, 0, None)
        if done == wanted and (count == picture.count or began < self._may_flatten_at):
            return
        self.flattened = wanted, picture.count, picture.without_background(wanted[1])
        self._may_flatten_at = began + _SPARING * (time.monotonic() - began)
