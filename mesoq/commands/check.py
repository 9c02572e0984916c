"""``mesoq check``: connect, read, and report every problem. Nothing is written."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import permutations
from pathlib import Path
from typing import TYPE_CHECKING

import click

from mesoq import instruments
from mesoq.commands.options import station_option
from mesoq.errors import FaultError, InputError

if TYPE_CHECKING:
    from mesoq.instruments import ConductorBackend, HardwareConductor


@click.command("check")
@station_option
def command(station: Path | None) -> None:
    """Connect to the station, read it, and report every problem. No gate moves."""
    from mesoq.instruments.station.file import read_station

    path = instruments.find_station(station)
    click.echo(f"Station: {path}")
    problems: list[str] = []
    # Trying the other engines takes seconds: not at a rack, nor for a named file that uses none.
    shows_engines = not station
    with _collecting(problems, path):
        entries = read_station(path).entries
        if "circuit" in entries:
            with _collecting(problems, path):
                about = instruments.open_engine(path).describe()
                click.echo(f"Circuit: {about.engine} on {about.target}, {about.precision}")
                shows_engines |= about.engine != "mesoq"
        if "conductor" in entries or "circuit" not in entries:
            with instruments.open_conductor(path, tolerant=True) as conductor:
                problems += conductor.problems()
                _show(conductor)
                if isinstance(conductor, instruments.HardwareConductor):
                    shows_engines = False
                    _show_rack(conductor)
                    if not problems and (unwatched := conductor.unwatched_gates()):
                        click.echo(f"Note: no interlock reads a leak of {', '.join(unwatched)}.")
                    if not conductor.readout_problems():
                        problems += _try_a_reading(conductor)
    if not problems and shows_engines:
        _show_engines()
    # An instrument that cannot be opened would be named again by each interlock on it.
    problems = [
        p for p in dict.fromkeys(problems) if not any(p.endswith(f": {q}") for q in problems)
    ]
    if len(problems) > 1:
        for problem in problems:
            click.echo(f"Problem: {problem}")
        raise InputError(f"{len(problems)} problems, the first: {problems[0]}")
    if problems:
        raise InputError(problems[0])
    click.echo("No problems found.")


@contextmanager
def _collecting(problems: list[str], path: Path) -> Iterator[None]:
    try:
        yield
    except (InputError, FaultError) as error:
        found = getattr(error, "problems", [str(error)])
        problems += [problem.removeprefix(f"{path}: ") for problem in found]


def _show(conductor: "ConductorBackend") -> None:
    about = conductor.describe()
    simulated = ", simulated" if about["simulated"] else ""
    click.echo(f"Conductor: {about['backend']}{simulated}")
    click.echo(f"Sample: {about['sample']}; cooldown: {about['cooldown']}")
    for name, identity in about.get("instruments", {}).items():
        click.echo(f"Instrument {name}: {identity}")
    for name, gate in conductor.settings.gates.items():
        low, high = gate.range_V
        centre = gate.operating_point_V
        line = (
            f"Gate {name}: {_value(conductor.parameters[name], 'V')}; range {low:g} to {high:g} V, "
        )
        if gate.swing_V:
            line += f"works at {centre:g} +- {gate.swing_V:g} V"
        else:
            line += f"fixed at {centre:g} V"
        if conductor.moves_hardware:
            line += f", parks at {gate.park_V:g} V" if gate.park_V else ""
            line += f", steps of {1e3 * gate.max_step_V:g} mV at {1e3 * gate.slew_V_per_s:g} mV/s"
        click.echo(line)
    for limit in conductor.settings.differences:
        click.echo(f"Between {' and '.join(limit.gates)}: at most {limit.max_V:g} V")
        gates = [conductor.settings.gates[name] for name in limit.gates]
        reaches = (
            a.operating_point_V + a.swing_V - (b.operating_point_V - b.swing_V)
            for a, b in permutations(gates, 2)
        )
        if round(max(reaches), 9) > limit.max_V:
            click.echo("Note: their swing_V allows more, so a task may be refused halfway.")
    for name, axis in conductor.axes.items():
        where = _value(conductor.parameters[name], axis.unit)
        click.echo(f"Axis {name}: {where}; range {axis.low:g} to {axis.high:g} {axis.unit}")


def _value(read: Callable[[], float], unit: str) -> str:
    with suppress(FaultError, InputError):  # among the problems already
        return f"{read():.6g} {unit}"
    return "unknown"


def _show_engines() -> None:
    from mesoq.instruments.station.file import PACKAGED

    click.echo("Shipped stations for other circuit engines:")
    for path in sorted([*PACKAGED.glob("cudaq-*.yaml"), *PACKAGED.glob("torch-*.yaml")]):
        reasons: list[str] = []
        with _collecting(reasons, path.resolve()):
            instruments.open_engine(path)
        click.echo(f"  {path.name}: {f'cannot run: {reasons[0]}' if reasons else 'can run here'}")


def _show_rack(rack: "HardwareConductor") -> None:
    click.echo(f"On exit: {rack.settings.on_exit}")
    for lock in rack.interlocks:
        unit = f" {lock.unit}".rstrip()
        click.echo(
            f"Interlock {lock.name}: {lock.latest:.4g}{unit}; "
            f"outside {lock.low:g} to {lock.high:g}{unit}, {lock.action}"
        )
    if not rack.interlocks:
        click.echo("Note: no interlock watches leakage or temperature.")


def _try_a_reading(rack: "HardwareConductor") -> list[str]:
    from mesoq.instruments.rack.readout import SIEMENS

    click.echo(f"Wait before each reading: {rack.settling_time():.3g} s")
    if rack.list_limits():
        click.echo("Timing: by the source's lists, over the trigger cable; a run proves the cable")
    elif not rack.response():
        click.echo("Note: the meters' filters are unknown or differ, so scans step and do not fly.")
    reading, problems = rack.trial_reading()
    ohm = 1 / (SIEMENS * reading.conductance) if reading.conductance else math.inf
    raw = "".join(f"; {name} = {value:.5g}" for name, value in reading.raw.items())
    click.echo(f"Conductance: {reading.conductance:.4f} e^2/h, or {ohm:.6g} ohm{raw}")
    return problems
