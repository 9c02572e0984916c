"""A copy of a readings.db that can be published."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

from mesoq.files import Json
from mesoq.instruments.storage.database import read_only


def copy_without_station(source: Path, copy: Path, backend: Json) -> None:
    """Copy every reading, with this description of the conductor in place of all others."""
    with (
        read_only(source) as stored,
        closing(sqlite3.connect(copy, isolation_level=None)) as shared,
    ):
        stored.backup(shared)
        shared.execute("PRAGMA journal_mode = DELETE")
        shared.execute(
            "UPDATE runs SET snapshot = NULL, mesoq = json_set(mesoq, '$.backend', json(?))",
            [json.dumps(backend)],
        )
        shared.execute("VACUUM")  # or the old text would stay in the file's free pages
