"""Physics, with arrays in and arrays out."""

from mesoq.simulators.wire import Wire

__all__ = ["Wire"]
