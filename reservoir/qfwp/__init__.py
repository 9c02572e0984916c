"""Quantum fast-weight programmers. Only ``QFWP`` needs torch, and imports it on first use."""

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from mesoq.errors import InputError
from mesoq.reservoir.qfwp.variants import VARIANTS

if TYPE_CHECKING:
    from mesoq.reservoir.qfwp.pytorch.module import QFWP

__all__ = ["QFWP", "VARIANTS"]


def __getattr__(name: str) -> Any:
    if name != "QFWP":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if find_spec("torch") is None:
        raise InputError('the QFWP module needs torch: run pip install ".[qfwp]" in the clone')
    from mesoq.reservoir.qfwp.pytorch.module import QFWP

    return QFWP
