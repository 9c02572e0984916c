"""A sample's tuning: where its gates work, as that differs from the station file."""

import shutil
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mesoq.errors import InputError
from mesoq.files import replacing
from mesoq.instruments.station.editing import with_gates_changed
from mesoq.instruments.station.file import PACKAGED
from mesoq.typing import Floats

SAME_V = 1e-4  # a gate that reads this near a voltage stands there
_DIGITS = 6  # of a voltage that is read back, to which a source's rounding adds nothing
Keys = dict[str, dict[str, float]]  # of a station file, by gate


def tuned_point(conductor: Any) -> Floats:
    """The operating point, with each fixed gate that was tuned by hand where it stands.

    A gate counts as tuned unless it is parked, or stands where the station file would put it.
    """
    limits = conductor.limits
    found = conductor.position() if limits.fixed.any() else limits.park
    usual = np.array([limits.park, limits.operating_point, conductor.operating_point])
    is_tuned = limits.fixed & (abs(found - usual) > SAME_V).all(axis=0)
    standing = found.round(_DIGITS).clip(limits.low, limits.high)
    return np.asarray(np.where(is_tuned, standing, conductor.operating_point))


def tuned_keys(conductor: Any) -> Keys:
    """The keys that the station file would need, to give each gate as it works now."""
    limits = conductor.limits
    keys = {}
    centres = np.asarray(conductor.operating_point, float)
    room = np.minimum(centres - limits.low, limits.high - centres).round(9).clip(0)
    differs = (centres != limits.operating_point) | (conductor.swing != limits.swing)
    for gate in np.flatnonzero(differs):
        swing = min(conductor.swing[gate], room[gate])
        keys[limits.names[gate]] = {
            "operating_point_V": float(centres[gate]),
            "swing_V": float(swing),
        }
    return keys


def save_tuning(conductor: Any, gates: Collection[str]) -> dict[str, float]:
    """What ``ConductorBackend.save_tuning`` does."""
    limits = conductor.limits
    path = conductor.station.path
    if path is None or path.is_relative_to(PACKAGED):
        raise InputError("this conductor has no station file of yours; `mesoq init` starts one")
    for gate in set(gates) - set(limits.names):
        raise InputError(f"no gate is named {gate} (there are {', '.join(limits.names)})")
    found = conductor.position().round(_DIGITS)
    differs = np.isin(limits.names, list(gates or limits.names))
    differs &= abs(found - limits.operating_point) > SAME_V / 10
    if not gates:
        is_parked = abs(found - limits.park) <= SAME_V
        if differs.any() and is_parked.all():
            raise InputError("every gate is parked, which is no tuning; name those that you mean")
        differs &= ~is_parked
    changed = {limits.names[gate]: float(found[gate]) for gate in np.flatnonzero(differs)}
    keys = {gate: {"operating_point_V": volts} for gate, volts in changed.items()}
    if keys:
        _rewrite(path, keys)
    saved = {n: gate.model_copy(update=keys.get(n)) for n, gate in conductor.settings.gates.items()}
    conductor.settings = conductor.settings.model_copy(update={"gates": saved})
    conductor.limits = replace(
        limits, operating_point=np.where(differs, found, limits.operating_point)
    )
    conductor.operating_point = np.where(differs, found, conductor.operating_point)
    return changed


def _rewrite(path: Path, keys: Keys) -> None:
    """Replace the file only by one that has been read back and checked."""
    from mesoq.instruments.station.loading import check_entry  # which imports QCoDeS

    wanted = check_entry(path, "conductor")[1].model_dump()  # it may have been edited meanwhile
    try:
        with replacing(path) as draft:
            draft.write_bytes(with_gates_changed(path.read_bytes(), keys))
            for gate, changed in keys.items():
                wanted["gates"][gate] |= changed
            if check_entry(draft, "conductor")[1].model_dump() != wanted:
                raise InputError("its anchors would carry the change to other keys")
            shutil.copymode(path, draft)
            shutil.copyfile(path, f"{path}.bak")
    except (InputError, OSError) as error:
        cause = str(error).removeprefix(f"{path}.partial: ")
        raise InputError(f"the tuning was not saved, and {path} is as it was: {cause}") from None
