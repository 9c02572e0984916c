"""The station file of a virtual cryostat."""

from collections.abc import Mapping

from mesoq.instruments.cryostat import sample
from mesoq.instruments.cryostat.options import CryostatOptions
from mesoq.instruments.cryostat.server import Server

_DRIVERS = {
    "QDac2": "qcodes_contrib_drivers.drivers.QDevil.QDAC2.QDac2",
    "Gs200": "qcodes.instrument_drivers.yokogawa.YokogawaGS200",
    "Sr830": "qcodes.instrument_drivers.stanford_research.SR830",
    "Sr860": "qcodes.instrument_drivers.stanford_research.SR860",
    "Lakeshore372": "qcodes.instrument_drivers.Lakeshore.LakeshoreModel372",
}


def station_text(options: CryostatOptions, servers: Mapping[str, Server]) -> str:
    lines = [
        "# Written by `mesoq cryostat`. These virtual instruments live as long as that command.",
        "instruments:",
        "  conductor:",
        "    type: mesoq.instruments.LabConductor",
        "    init:",
        *(f"      {line}" for line in _conductor(options)),
    ]
    for name, server in servers.items():
        kind = type(server.device).__name__
        terminator = ', terminator: "\\n"' if kind == "Sr830" else ""
        lines += [
            f"  {name}:",
            f"    type: {_DRIVERS[kind]}",
            f"    address: {server.address}",
            f'    init: {{visalib: "@py", timeout: {options.timeout:g}{terminator}}}',
        ]
    return "\n".join(lines) + "\n"


def _conductor(options: CryostatOptions) -> list[str]:
    qdac = options.rack == "qdac2"
    lines = [
        f"sample: virtual {'resistor' if options.resistor else 'wire'}",
        f"cooldown: seed {options.seed}",
        f"on_exit: {options.on_exit}",
        "gates:",
    ]
    for number, name in enumerate(options.gate_names, 1):
        source = f"dac.ch{number:02}.dc_constant_V" if qdac else f"dac{number}.voltage"
        lines += [
            f"  {name}:",
            f"    source: {source}",
            f"    divider: {options.divider:g}",
            "    range_V: [-1, 1]",
            "    operating_point_V: 0",
            "    swing_V: 0.4",
            f"    max_step_V: {options.max_step:g}",
            f"    slew_V_per_s: {options.slew:g}",
        ]
    lines += ["readout:", "  lockin: lockin", f"  gain_V_per_A: {abs(sample.CURRENT_GAIN):g}"]
    lines += ["  sign: -1", "  settle_to: 0.01"]
    if options.four_terminals:
        lines += [f"  voltage: {{lockin: probes, gain: {sample.VOLTAGE_GAIN:g}}}"]
    else:
        lines += [
            f"  excitation_divider: {sample.EXCITATION_DIVIDER:g}",
            f"  series_resistance_ohm: {options.series_resistance:.12g}",
        ]
    lines += [
        f"references: {{interval_s: {options.reference_interval:g}, tolerance_e2_h: 0.05}}",
        "interlocks:",
        "  fridge: {parameter: fridge.ch06.temperature, unit: K, range: [0.001, 1], action: hold}",
    ]
    for number, name in enumerate(options.gate_names if qdac else [], 1):
        lines += [
            f"  leak_{name}: {{parameter: dac.ch{number:02}.read_current_A, unit: A, "
            "range: [-1e-9, 1e-9], action: park}"
        ]
    return lines
