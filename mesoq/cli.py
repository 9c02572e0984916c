"""The ``mesoq`` command. It imports a subcommand only when that is called."""

import atexit
import gc
import io
import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

import click

from mesoq import __version__
from mesoq.errors import Aborted, MesoqError
from mesoq.procedures import drawing
from mesoq.procedures.catalog import PROCEDURES

COMMANDS = {
    "run": "Run a procedure and write its report.",
    "resume": "Finish an interrupted run.",
    "runs": "List a folder's runs, or compare some.",
    "export": "Write a run's methods, figures and data set for a paper.",
    "predict": "Apply a stored model to new files.",
    "reproduce": PROCEDURES["reproduce"][1],
    "gui": "Open the live window.",
    "init": "Start a station file.",
    "check": "Connect, read, and report every problem.",
    "set": "Ramp a gate, or another axis, to a value.",
    "save-tuning": "Write where the gates stand into the station file, as their operating point.",
    "status": "Show who has the rack, its gates and interlocks, and the run's progress.",
    "park": "Stop any run, and ramp every gate to its parking voltage.",
    "release": "Dismiss the watcher, and leave the gates where they stand.",
    "cryostat": "Serve a virtual cryostat on this machine.",
}


class LazyGroup(click.Group):
    """A group that can list its commands without loading them."""

    def __init__(
        self, summaries: Mapping[str, str], load: Callable[[str], click.Command], **options: Any
    ) -> None:
        super().__init__(**options)
        self._summaries, self._load = summaries, load

    def list_commands(self, ctx: click.Context) -> list[str]:
        """The commands' names, in the order of the help."""
        return list(self._summaries)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        """Load one command."""
        return self._load(cmd_name) if cmd_name in self._summaries else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Write a line of help for each command."""
        with formatter.section("Commands"):
            formatter.write_dl(list(self._summaries.items()))


def _procedure(name: str) -> click.Command:
    from mesoq.commands.run import procedure_command

    return procedure_command(name)


def _command(name: str) -> click.Command:
    if name == "run":
        summaries = {key: line for key, (_, line) in PROCEDURES.items() if key not in COMMANDS}
        return LazyGroup(summaries, _procedure, name=name, help=COMMANDS[name])
    if name in PROCEDURES:
        return _procedure(name)
    command: click.Command = import_module(f"mesoq.commands.{name.replace('-', '_')}").command
    return command


def command_group() -> click.Group:
    """The ``mesoq`` command with all its subcommands."""
    group = LazyGroup(
        COMMANDS,
        _command,
        name="mesoq",
        help="Compute with mesoscopic conductors.",
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    return click.version_option(__version__)(group)


def main() -> None:
    """Exit with 0 when finished, 2 on bad input, 1 on a fault and 130 on an abort."""
    # Collecting among the libraries' many lasting objects would slow both the start and the exit.
    gc.set_threshold(50_000, 50)
    atexit.register(gc.freeze)
    drawing.may_fork = True
    if isinstance(sys.stdout, io.TextIOWrapper):  # a Windows code page lacks some characters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        sys.exit(command_group().main(prog_name="mesoq", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.ClickException as error:
        _fail(error.format_message(), error.exit_code)
    except click.Abort:
        _fail("interrupted", Aborted.exit_status)
    except MesoqError as error:
        _fail(str(error), error.exit_status)
    except MemoryError:
        _fail("the computer ran out of memory", MesoqError.exit_status)


def _fail(message: str, status: int) -> None:
    click.echo(f"mesoq: {message}", err=True)
    sys.exit(status)
