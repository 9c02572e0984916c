"""The station file of a virtual cryostat, and the limits that it declares."""

from collections.abc import Iterator, Mapping
from typing import Any

from mesoq.files import Json
from mesoq.instruments.cryostat import cable, sample
from mesoq.instruments.cryostat.lockins import Sr830
from mesoq.instruments.cryostat.log import Limits
from mesoq.instruments.cryostat.options import CryostatOptions
from mesoq.instruments.cryostat.server import Server
from mesoq.simulators.dot import MIDDLE_V

HEADING = "# Written by `mesoq cryostat`."
_FIXED_AT_V = -0.2
_SWING_V = 0.4
_DOT_SWING_V = 0.15
_THERMOMETER = "fridge.ch06.temperature"


class _Block(dict[str, Any]):
    """Keys that stand on lines of their own, where a plain dict stands on one line."""


def axis_limits(options: CryostatOptions) -> dict[str, Limits]:
    """The limits of each axis that the rack has."""
    limits = {}
    if options.magnet:
        limits["field"] = Limits((-1.0, 1.0), slew=options.magnet_rate)
    if options.bias:
        limits["bias"] = Limits((-1e-3, 1e-3), max_step=1e-5, slew=2e-3)
    if options.heater:
        limits["temperature"] = Limits((sample.BASE_K, 2.0))
    return limits


def differences(options: CryostatOptions) -> list[tuple[str, str, float]]:
    """Each pair of gates that has a limit, with the most volts between them."""
    names = options.gate_names
    most = options.max_difference
    return [(names[-2], names[-1], most)] if most else []


def station_text(options: CryostatOptions, servers: Mapping[str, Server]) -> str:
    """The whole file, laid out as a person would write it."""
    kind = "resistor" if options.resistor else options.sample.replace("dead", "wire")
    conductor = _Block(
        sample=f"virtual {kind}",
        cooldown=f"seed {options.seed}",
        on_exit=options.on_exit,
        gates=_Block({name: _gate(options, n) for n, name in enumerate(options.gate_names, 1)}),
        differences=[{"gates": pair, "max_V": most} for *pair, most in differences(options)],
        readout=_readout(options),
        channels=_Block({name: _channel(name, unit) for name, unit in options.channels.items()}),
        trigger={"port": cable.PORT} if options.trigger_cable else {},
        axes=_axes(options),
        references={"interval_s": options.reference_interval, "tolerance_e2_h": 0.05},
        interlocks=_interlocks(options),
    )
    entries = _Block(conductor=_Block(type="mesoq.instruments.LabConductor", init=conductor))
    for name, server in servers.items():
        init = {"visalib": '"@py"', "timeout": options.timeout}
        if isinstance(server.device, Sr830):
            init["terminator"] = r'"\n"'
        entries[name] = _Block(type=server.device.driver, address=server.address, init=init)
    heading = f"{HEADING} These virtual instruments live as long as that command.\n"
    return heading + "".join(_lines(_Block(instruments=entries)))


def _lines(block: _Block, indent: str = "") -> Iterator[str]:
    """Whatever is empty is left out."""
    for key, value in block.items():
        if value in ({}, []):
            continue
        if isinstance(value, _Block):
            yield f"{indent}{key}:\n"
            yield from _lines(value, indent + "  ")
        else:
            yield f"{indent}{key}: {_on_one_line(value)}\n"


def _on_one_line(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_on_one_line(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_on_one_line, value)) + "]"
    return value if isinstance(value, str) else f"{value:.12g}"


def _source(options: CryostatOptions, number: int) -> str:
    return f"dac{number}.voltage" if options.rack == "gs200" else f"dac.ch{number:02}.dc_constant_V"


def _gate(options: CryostatOptions, number: int) -> _Block:
    centre, swing = (MIDDLE_V, _DOT_SWING_V) if options.sample == "dot" else (0, _SWING_V)
    is_fixed = number <= options.fixed_gates
    return _Block(
        source=_source(options, number),
        divider=options.divider,
        range_V=options.gate_range_V,
        operating_point_V=_FIXED_AT_V if is_fixed else centre,
        swing_V=0 if is_fixed else swing,
        max_step_V=options.max_step,
        slew_V_per_s=options.slew,
    )


def _readout(options: CryostatOptions) -> _Block:
    amplifier = {"gain_V_per_A": -sample.CURRENT_GAIN, "sign": -1, "settle_to": 0.01}
    if options.rack == "dc":
        keys = _Block(
            signal="dmm.volt", time_constant_s=options.time_constant, poles=1, **amplifier
        )
        keys |= {"excitation": "bias"} if options.bias else {"excitation_V": sample.DC_EXCITATION_V}
    elif options.four_terminals:
        probes = {"lockin": "probes", "gain": sample.VOLTAGE_GAIN}
        return _Block(lockin="lockin", **amplifier, voltage=probes)
    else:
        keys = _Block(lockin="lockin", **amplifier, excitation_divider=sample.EXCITATION_DIVIDER)
    return _Block(keys, series_resistance_ohm=options.series_resistance)


def _channel(name: str, unit: str) -> Json:
    return {"parameter": f"{name}_lockin.X", "unit": unit, "scale": 1 / sample.CHANNEL_GAINS[unit]}


def _axes(options: CryostatOptions) -> _Block:
    axes = _Block()
    for name, limits in axis_limits(options).items():
        keys: dict[str, Json] = {
            "field": {"source": "magnet.field", "unit": "T"},
            "bias": {
                "source": _source(options, options.gates + 1),
                "unit": "V",
                "divider": sample.BIAS_DIVIDER,
                "max_step": limits.max_step,
                "rate_per_s": limits.slew,
            },
            "temperature": {
                "source": "fridge.sample_heater.setpoint",
                "sensor": _THERMOMETER,
                "unit": "K",
                "rate_per_s": 0.1 / options.thermal_time,
                "tolerance": 0.002,
                "settling_s": options.thermal_time,
            },
        }
        axes[name] = keys[name] | {"range": limits.span}
    return axes


def _interlocks(options: CryostatOptions) -> _Block:
    cold = [0.001, 3 if options.heater else 1]
    found = _Block(fridge={"parameter": _THERMOMETER, "unit": "K", "range": cold, "action": "hold"})
    if options.rack != "gs200":
        for number, name in enumerate(options.gate_names, 1):
            found[f"leak_{name}"] = {
                "parameter": f"dac.ch{number:02}.read_current_A",
                "unit": "A",
                "range": "[-1e-9, 1e-9]",
                "action": "park",
            }
    return found
