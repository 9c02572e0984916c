"""The old home of ``mesoq.instruments.blocks``."""

from mesoq.instruments.blocks import Block, ListLimits, Response, Trace

__all__ = ["Block", "ListLimits", "Response", "Trace"]
