"""``mesoq cryostat``: serve a virtual rack on this machine."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from mesoq import instruments
from mesoq.errors import Aborted, InputError
from mesoq.instruments.cryostat import FAULT_KINDS, CryostatOptions, VirtualCryostat

_FAULTS = "\b\nFaults:\n" + "\n".join(f"  {kind:15} {text}" for kind, text in FAULT_KINDS.items())


def _with_cryostat_options(function: Callable[..., None]) -> Callable[..., None]:
    schemas = CryostatOptions.model_json_schema()["properties"]
    for name, field in reversed(CryostatOptions.model_fields.items()):
        schema = schemas[name].get("anyOf", [schemas[name]])[0]
        kind = {"integer": click.INT, "number": click.FLOAT, "boolean": click.BOOL}.get(
            schema["type"]
        )
        flag = name.removesuffix("_V").removesuffix("_e2_h").replace("_", "-")
        function = click.option(
            f"--{flag}",
            name,
            type=kind or click.Choice(schema["enum"]),
            is_flag=kind is click.BOOL,
            default=field.default,
            show_default=kind is not click.BOOL,
            help=field.description,
        )(function)
    return function


@click.command("cryostat", epilog=_FAULTS)
@click.option(
    "--write-station",
    type=click.Path(path_type=Path),
    required=True,
    help="Write a ready station file here, once the instruments listen.",
)
@click.option(
    "--log",
    type=click.Path(path_type=Path),
    help="Add a line time,gate,volts here for each voltage that reaches the sample.",
)
@click.option(
    "--fault",
    "faults",
    multiple=True,
    metavar="KIND[:INSTRUMENT][@N]",
    help="Cause a fault after N readings, as late:dac@200. May be repeated.",
)
@_with_cryostat_options
def command(write_station: Path, log: Path | None, faults: tuple[str, ...], **options: Any) -> None:
    """Serve virtual instruments on 127.0.0.1, until Ctrl-C."""
    source = click.get_current_context().get_parameter_source
    given = {name: options[name] for name in options if source(name) != ParameterSource.DEFAULT}
    with (
        suppress(KeyboardInterrupt, Aborted),
        instruments.catching_signals(),
        VirtualCryostat(log, **given) as cryostat,
    ):
        for fault in faults:
            what, _, after = fault.partition("@")
            kind, _, instrument = what.partition(":")
            if after and not after.isdecimal():
                raise InputError(f"--fault {fault}: after @ comes a number of readings")
            cryostat.inject(kind, instrument or None, int(after or 0))
        cryostat.write_station(write_station)
        for name, server in cryostat.servers.items():
            click.echo(f"{name}: {server.device.identity} at {server.address}")
        click.echo(f"Ready: use --station {write_station} in another terminal. Ctrl-C stops it.")
        while True:
            time.sleep(0.2)
