"""Quantum fast-weight programmers. Only the modules need torch, and import it on first use."""

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from mesoq.errors import InputError
from mesoq.reservoir.qfwp.variants import VARIANTS

if TYPE_CHECKING:
    from mesoq.reservoir.qfwp.pytorch.module import QFWP, RecurrentQFWP

__all__ = ["QFWP", "VARIANTS", "RecurrentQFWP"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if find_spec("torch") is None:
        raise InputError('the QFWP module needs torch: run pip install ".[qfwp]" in the clone')
    from mesoq.reservoir.qfwp.pytorch import module

    return getattr(module, name)
