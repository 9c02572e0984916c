"""Masks that are trained through a model of the sample, so that test items can really be applied.

`surface` is that model, a sum of `waves`. `training` fits a `network` through it with torch,
`applying` sends items to the sample, and `method` does all that for a task, with an `examination`
for each responder. `layer` offers the same model to users' own networks.
"""

from importlib import import_module

from mesoq.errors import InputError

MAX_READINGS_PER_ITEM = 1024


def require_torch(purpose: str) -> None:
    """Refuse with the name of the extra, where torch is not installed."""
    try:
        import_module("torch")
    except ImportError:
        raise InputError(f'{purpose} needs torch; in the clone: pip install ".[qfwp]"') from None
