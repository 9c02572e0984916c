"""The station file of a virtual cryostat, and the limits that it declares."""

from collections.abc import Mapping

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


def axis_limits(options: CryostatOptions) -> dict[str, Limits]:
    """The limits of each axis that the rack has."""
    axes = {
        "field": (options.magnet, Limits((-1.0, 1.0), slew=options.magnet_rate)),
        "bias": (options.bias, Limits((-1e-3, 1e-3), max_step=1e-5, slew=2e-3)),
        "temperature": (options.heater, Limits((sample.BASE_K, 2.0))),
    }
    return {name: limits for name, (is_there, limits) in axes.items() if is_there}


def differences(options: CryostatOptions) -> list[tuple[str, str, float]]:
    """Each pair of gates that has a limit, with the most volts between them."""
    names = options.gate_names
    most = options.max_difference
    return [(names[-2], names[-1], most)] if most else []


def station_text(options: CryostatOptions, servers: Mapping[str, Server]) -> str:
    """The whole file, laid out as a person would write it."""
    kind = "resistor" if options.resistor else options.sample.replace("dead", "wire")
    apart = [f"- {{gates: [{a}, {b}], max_V: {most:g}}}" for a, b, most in differences(options)]
    conductor = [
        f"sample: virtual {kind}",
        f"cooldown: seed {options.seed}",
        f"on_exit: {options.on_exit}",
        *_block("gates", _gates(options)),
        *_block("differences", apart),
        *_block("readout", _readout(options)),
        *_block("channels", _channels(options)),
        *([f"trigger: {{port: {cable.PORT}}}"] if options.trigger_cable else []),
        *_block("axes", _axes(options)),
        f"references: {{interval_s: {options.reference_interval:g}, tolerance_e2_h: 0.05}}",
        *_block("interlocks", _interlocks(options)),
    ]
    entries = _block(
        "conductor", ["type: mesoq.instruments.LabConductor", *_block("init", conductor)]
    )
    for name, server in servers.items():
        terminator = ', terminator: "\\n"' if isinstance(server.device, Sr830) else ""
        init = f'init: {{visalib: "@py", timeout: {options.timeout:g}{terminator}}}'
        entries += _block(
            name, [f"type: {server.device.driver}", f"address: {server.address}", init]
        )
    heading = f"{HEADING} These virtual instruments live as long as that command."
    return "\n".join([heading, *_block("instruments", entries)]) + "\n"


def _block(key: str, lines: list[str]) -> list[str]:
    return [f"{key}:", *(f"  {line}" for line in lines)] if lines else []


def _source(options: CryostatOptions, number: int) -> str:
    return f"dac{number}.voltage" if options.rack == "gs200" else f"dac.ch{number:02}.dc_constant_V"


def _range(span: tuple[float, float]) -> str:
    return f"[{span[0]:g}, {span[1]:g}]"


def _gates(options: CryostatOptions) -> list[str]:
    lines = []
    is_dot = options.sample == "dot"
    centre, swing = (MIDDLE_V, _DOT_SWING_V) if is_dot else (0, _SWING_V)
    for number, name in enumerate(options.gate_names, 1):
        is_fixed = number <= options.fixed_gates
        keys = [
            f"source: {_source(options, number)}",
            f"divider: {options.divider:g}",
            f"range_V: {_range(options.gate_range_V)}",
            f"operating_point_V: {_FIXED_AT_V if is_fixed else centre}",
            f"swing_V: {0 if is_fixed else swing}",
            f"max_step_V: {options.max_step:g}",
            f"slew_V_per_s: {options.slew:g}",
        ]
        lines += _block(name, keys)
    return lines


def _readout(options: CryostatOptions) -> list[str]:
    lines = [f"gain_V_per_A: {abs(sample.CURRENT_GAIN):g}", "sign: -1", "settle_to: 0.01"]
    series = f"series_resistance_ohm: {options.series_resistance:.12g}"
    if options.rack == "dc":
        drive = "excitation: bias" if options.bias else f"excitation_V: {sample.DC_EXCITATION_V:g}"
        rise = [f"time_constant_s: {options.time_constant:g}", "poles: 1"]
        return ["signal: dmm.volt", *rise, *lines, drive, series]
    if options.four_terminals:
        lines += [f"voltage: {{lockin: probes, gain: {sample.VOLTAGE_GAIN:g}}}"]
    else:
        lines += [f"excitation_divider: {sample.EXCITATION_DIVIDER:g}", series]
    return ["lockin: lockin", *lines]


def _channels(options: CryostatOptions) -> list[str]:
    return [
        f"{name}: {{parameter: {name}_lockin.X, unit: {unit}, "
        f"scale: {1 / sample.CHANNEL_GAINS[unit]:g}}}"
        for name, unit in options.channels.items()
    ]


def _axes(options: CryostatOptions) -> list[str]:
    lines = []
    for name, limits in axis_limits(options).items():
        keys = {
            "field": "source: magnet.field, unit: T",
            "bias": f"source: {_source(options, options.gates + 1)}, unit: V, "
            f"divider: {sample.BIAS_DIVIDER:g}, max_step: {limits.max_step:g}, "
            f"rate_per_s: {limits.slew:g}",
            "temperature": "source: fridge.sample_heater.setpoint, "
            "sensor: fridge.ch06.temperature, "
            f"unit: K, rate_per_s: {0.1 / options.thermal_time:g}, tolerance: 0.002, "
            f"settling_s: {options.thermal_time:g}",
        }[name]
        lines += [f"{name}: {{{keys}, range: {_range(limits.span)}}}"]
    return lines


def _interlocks(options: CryostatOptions) -> list[str]:
    cold = _range((0.001, 3 if options.heater else 1))
    lines = [
        f"fridge: {{parameter: fridge.ch06.temperature, unit: K, range: {cold}, action: hold}}"
    ]
    for number, name in enumerate(options.gate_names if options.rack != "gs200" else [], 1):
        lines += [
            f"leak_{name}: {{parameter: dac.ch{number:02}.read_current_A, unit: A, "
            "range: [-1e-9, 1e-9], action: park}"
        ]
    return lines
