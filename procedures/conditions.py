"""A run keeps its conditions: it goes on only in the field, bias, temperature and tuning it had."""

from typing import Any

import numpy as np

from mesoq.errors import InputError
from mesoq.instruments.tuning import SAME_V
from mesoq.procedures.context import Run
from mesoq.procedures.folder import Result

_SAME_FIELD_T = 1e-3  # as near as a magnet is brought to its target
_SAME_SHARE = 1e-4  # of the range, for any other axis that has no tolerance


def take_up_tuning(run: Run, result: Result) -> None:
    """Give the conductor the operating point of a stored run, where that was not the file's."""
    conductor = run.conductor
    point = conductor.limits.operating_point.copy()
    swing = conductor.limits.swing.copy()
    filed = result["backend"]["settings"].get("gates", {})
    is_same_sample = result["backend"]["sample"] == conductor.settings.sample
    for column, name in enumerate(conductor.limits.names):
        then = filed.get(name, {}).get("operating_point_V", point[column])
        if keys := result.get("tuning", {}).get(name):
            point[column] = keys["operating_point_V"]
            swing[column] = keys["swing_V"]
        elif then != point[column] and is_same_sample:
            raise InputError(
                f"the station has changed since the run began: gates.{name}.operating_point_V was "
                f"{then} and is {point[column]}; write that back, or restore it with "
                f"`mesoq set {name} {then}` and `mesoq save-tuning {name}`"
            )
    run.work_at(point, swing)


def require_same_conditions(run: Run, result: Result) -> None:
    """Refuse to go on elsewhere than the run began, and say how to get back there.

    What the planned run sets by itself may stand anywhere, and so may a parked gate.
    """
    conductor = run.conductor
    limits = conductor.limits
    stood = {}  # where each axis and fixed gate stood that is elsewhere now
    began = result["conditions"].get("start", {}).get("axes", {})
    for name, now in conductor.axis_position().items():
        then = began.get(name, {}).get("value")
        axis = conductor.axes[name]
        if then is not None and abs(now - then) > _slack(conductor, axis):
            stood[name] = np.clip(then, axis.low, axis.high)
    is_elsewhere = (abs(conductor.position() - [run.rest, limits.park]) > SAME_V).all(axis=0)
    if conductor.moves_hardware:
        for gate in np.flatnonzero(is_elsewhere & limits.fixed):
            stood[limits.names[gate]] = run.rest[gate]
    targets = {name: float(f"{then:.7g}") for name, then in stood.items() if name not in run.swept}
    if not (conductor.moves_hardware or run.is_lent):  # a simulator has only just been opened
        conductor.ramp(targets)
    elif targets:
        told = []
        commands = []
        for name, then in targets.items():
            read: Any = conductor.parameters[name]
            told.append(f"{name} was {then:g} {read.unit} and is {read():g} {read.unit}")
            commands.append(f'`mesoq set {name} {then} --station "{run.station}"`')
        way_back = f"`conductor.ramp({targets})`" if run.is_lent else " and ".join(commands)
        raise InputError(
            f"the run began under other conditions: {', '.join(told)}; "
            f"restore them with {way_back}, and resume again"
        )


def _slack(conductor: Any, axis: Any) -> float:
    """Two readings of an axis may lie on either side of one target."""
    keys = conductor.describe()["settings"].get("axes") or {}
    if tolerance := keys.get(axis.name, {}).get("tolerance"):
        return float(2 * tolerance)
    return _SAME_FIELD_T if axis.unit == "T" else float(_SAME_SHARE * (axis.high - axis.low))
