"""Following a run folder from a thread, whichever process writes it."""

import threading
from contextlib import suppress
from pathlib import Path

from mesoq.errors import MesoqError
from mesoq.instruments.storage.database import Follower
from mesoq.procedures.folder import READINGS, read_result
from mesoq.procedures.picture import Picture

_POLL_S = 0.2


class Feed:
    """The pictures of a run's batches by name, and its result in lines. It only reads."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.pictures: dict[str, Picture] = {}
        self.lines: list[str] = []
        self._followers: dict[Path, Follower] = {}
        self._closed = threading.Event()
        threading.Thread(target=self._follow, name="feed", daemon=True).start()

    def close(self) -> None:
        """End the thread."""
        self._closed.set()

    def _follow(self) -> None:
        while not self._closed.is_set():
            with suppress(MesoqError):  # a file that is only just being made
                self._read_result()
                self._read_readings()
            self._closed.wait(_POLL_S)

    def _read_result(self) -> None:
        result = read_result(self.folder)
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
