"""A run's readings and items as netCDF files, with units, for xarray."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray

from mesoq.instruments.readings import Readings, Status
from mesoq.instruments.storage.database import Stage
from mesoq.procedures.folder import Result


def write_readings(path: Path, stages: Mapping[str, Stage], result: Result) -> None:
    """Every value of every batch, in the order of measuring."""
    batches = [stage.readings for stage in stages.values()]
    ends = np.cumsum([len(batch) for batch in batches])
    starts = [0, *ends[:-1]]
    readings = Readings.joined(
        [replace(batch, start=start) for batch, start in zip(batches, starts, strict=True)]
    )
    units = {
        n: unit for stage in stages.values() for n, unit in stage.header.get("units", {}).items()
    }
    meanings = {
        "flag_values": [status.value for status in Status],
        "flag_meanings": " ".join(status.name.lower() for status in Status),
    }
    variables: dict[str, Any] = {
        "voltage": (("reading", "gate"), readings.volts, {"units": "V"}),
        "conductance": ("reading", readings.conductance, {"units": "e^2/h"}),
        "time": ("reading", readings.time, {"units": "seconds since 1970-01-01"}),
        "status": ("reading", readings.status, meanings),
        "batch_number": ("reading", np.searchsorted(ends, readings.index, "right")),
    }
    for name, values in readings.raw.items():
        variables[f"signal_{name}"] = ("reading", values, {"units": units.get(name, "V")})
    labels = {"gate": result["backend"]["gates"], "batch": list(stages)}
    write_data_set(path, variables | labels, result)


def write_data_set(path: Path, variables: Mapping[str, Any], result: Result) -> None:
    """Write xarray's variables, with the sample and the version as attributes."""
    backend = result["backend"]
    attributes = {
        "title": f"mesoq {result['procedure']}",
        "sample": backend["sample"],
        "cooldown": str(backend["cooldown"]),
        "simulated": int(backend["simulated"]),
        "mesoq_version": result["versions"]["mesoq"],
    }
    data = xarray.Dataset(variables, attrs=attributes)
    numeric = [name for name in variables if data[name].dtype.kind in "fiu"]
    packed = {name: {"zlib": True, "complevel": 1} for name in numeric}
    data.to_netcdf(path, engine="h5netcdf", encoding=packed)
