"""Writing a file so that a crash leaves either the old one or the new one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

AnyPath = str | os.PathLike[str]
Json = dict[str, Any]  # a JSON or YAML object, as a file holds it


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft to write and close. It replaces ``path`` once the block has ended well."""
    draft = path.with_name(path.name + ".partial")
    draft.unlink(missing_ok=True)
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
