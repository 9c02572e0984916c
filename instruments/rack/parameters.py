"""What mesoq needs to know of any QCoDeS parameter."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from qcodes.parameters import DelegateParameter, ParameterBase

from mesoq.errors import InputError

SCPI_INFINITY = 9.9e37  # and 9.91e37 is its NaN


def unit_of(parameter: ParameterBase) -> str:
    """Its unit, or nothing if it states none."""
    return getattr(parameter, "unit", "")


def delegates(parameter: ParameterBase) -> list[ParameterBase]:
    """The parameter, and those that it stands for."""
    if isinstance(parameter, DelegateParameter) and parameter.source is not None:
        return [parameter, *delegates(parameter.source)]
    return [parameter]


def behind_the_guard(parameter: ParameterBase) -> list[str]:
    """A problem for each QCoDeS option that would change what is written."""
    return [
        f"{each.full_name} has a {option}, which would act behind the guard"
        for each in delegates(parameter)
        for option in ("scale", "offset", "step")
        if getattr(each, option) is not None
    ]


def one_number(value: Any, path: str) -> complex:
    """A parameter's value as X + iY. It may be a number, a list of one, or a dict with x and y."""
    if isinstance(value, Mapping) and {"x", "y"} <= value.keys():
        return complex(one_number(value["x"], path).real, one_number(value["y"], path).real)
    if isinstance(value, str):
        return float(value)  # a damaged reply raises, and the link asks again
    values = np.asarray(value)
    if values.size != 1 or values.dtype.kind not in "biufc":
        raise InputError(f"{path} gives {value!r:.40}, where one number is needed")
    return complex(values.item())
