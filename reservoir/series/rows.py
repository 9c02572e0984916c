"""The old place of ``open_text``, until the manifest reader takes it from ``text``."""

from mesoq.reservoir.series.text import open_text

__all__ = ["open_text"]
