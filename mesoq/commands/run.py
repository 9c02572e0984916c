"""``mesoq run PROCEDURE``: flags made from the procedure's PyMeasure parameters."""

from pathlib import Path
from typing import Any

import click
from pymeasure.experiment import (
    BooleanParameter,
    FloatParameter,
    IntegerParameter,
    ListParameter,
    Parameter,
)

from mesoq.commands.options import station_option, yes_option
from mesoq.procedures.catalog import procedure_class
from mesoq.procedures.scores import flag_of


def procedure_command(name: str) -> click.Command:
    """The command that runs one procedure."""
    procedure = procedure_class(name)

    @click.command(name, help=procedure.__doc__)
    @station_option
    @click.option("--out", type=click.Path(path_type=Path), help="The run folder. [default: runs/]")
    @click.option("--dry-run", is_flag=True, help="Check and show the plan; measure nothing.")
    @yes_option
    def command(
        station: Path | None, out: Path | None, dry_run: bool, yes: bool, **settings: Any
    ) -> None:
        from mesoq.procedures.runner import run_procedure

        run_procedure(procedure(**settings), station, out, dry_run=dry_run, yes=yes)

    command.params[:0] = [_option(*item) for item in procedure.declared().items()]
    return command


def _option(name: str, parameter: Parameter) -> click.Option:
    flag = flag_of(name)
    kind: Any = str
    if isinstance(parameter, BooleanParameter):
        flag, kind = f"{flag}/--no-{flag[2:]}", bool
    elif isinstance(parameter, ListParameter):
        kind = click.Choice(parameter.choices, case_sensitive=False)
    elif isinstance(parameter, IntegerParameter):
        kind = int
    elif isinstance(parameter, FloatParameter):
        kind = float
    units = f" In {parameter.units}." if getattr(parameter, "units", None) else ""
    return click.Option(
        [flag, name],
        type=kind,
        default=parameter.default,
        show_default=parameter.default != "",
        help=(parameter.description or parameter.name) + units,
    )
