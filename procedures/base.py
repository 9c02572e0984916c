"""The base of every procedure."""

import math
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from pymeasure.experiment import IntegerParameter, Parameter, Procedure

from mesoq.errors import InputError
from mesoq.files import Json
from mesoq.instruments.guard.signals import ready_for_signals
from mesoq.procedures.outcome import Outcome, Plan
from mesoq.procedures.scores import flag_of

if TYPE_CHECKING:
    from mesoq.procedures.context import Run
    from mesoq.procedures.monitor import Monitor

MOST_SEEDS = 1000


class Experiment(Procedure):  # type: ignore[misc]
    """A PyMeasure procedure whose parameters are also its flags, its form and its record."""

    name: ClassVar[str]
    draws_each_value: ClassVar[bool] = False  # of --over; else a simulator draws only the first
    DATA_COLUMNS: ClassVar[list[str]] = ["Step", "Value"]

    seed = IntegerParameter(
        "Seed", default=0, minimum=0, maximum=2**31 - 1, description="Fixes every random choice."
    )

    over = Parameter(
        "Over",
        default="",
        description="Repeat the run along an axis or a gate, as in field=0:0.5:6.",
    )

    # A PyMeasure worker calls execute() without arguments, so these say where and how it runs.
    station: Path | None = None
    out: Path | None = None
    yes: bool = False
    monitor: "Monitor | None" = None

    def __init__(self, **settings: Any) -> None:
        unknown = sorted(settings.keys() - self.declared().keys())
        if unknown:
            known = ", ".join(self.declared())
            raise InputError(f"{self.name} has no parameter {unknown[0]!r}; it has {known}")
        super().__init__(**settings)
        ready_for_signals()  # a worker's thread could not, and SIGTERM must still park its rack

    @classmethod
    def declared(cls) -> dict[str, Parameter]:
        """The parameters: a procedure's own first, in the order of their declaration."""
        names = dict.fromkeys(name for base in cls.__mro__ for name in vars(base))
        return {n: getattr(cls, n) for n in names if isinstance(getattr(cls, n, None), Parameter)}

    @property
    def seed_count(self) -> int:
        """How many seeds the run takes."""
        return 1

    def checked_settings(self) -> Json:
        """Convert each parameter to its type, or refuse it, and return them all."""
        for name, parameter in self.declared().items():
            given = getattr(self, name)
            flag = flag_of(name)
            if given is None:
                raise InputError(f"{flag} needs a value")
            if isinstance(given, float) and not math.isfinite(given):
                raise InputError(f"{flag} must be a finite number, not {given}")
            value = None
            with suppress(TypeError, ValueError):
                value = parameter.convert(str(given) if isinstance(given, Path) else given)
            if value is None or (isinstance(given, float) and value != given):
                raise InputError(f"{flag} must be {_allowed(parameter)}, not {given!r}")
            setattr(self, name, value)
        return {name: getattr(self, name) for name in self.declared()}

    def idle_options(self) -> Mapping[str, str]:
        """The parameters that do nothing under the other settings, each with the reason.

        ``{"layers": "with --model conductor"}`` refuses ``--layers 9`` in a new run.
        """
        return {}

    def refuse_idle_options(self) -> None:
        """Refuse a parameter that was changed although it does nothing."""
        declared = self.declared()
        for name, reason in self.idle_options().items():
            if getattr(self, name) != declared[name].default:
                raise InputError(f"{flag_of(name)} does nothing {reason}; leave it out")

    def prepare(self, run: "Run") -> Plan:
        """Load and check every input. Nothing moves, and the run folder does not exist yet."""
        raise NotImplementedError

    def compute(self, run: "Run") -> Outcome:
        """Do the work. A resumed run calls this again, from the start."""
        raise NotImplementedError

    def execute(self) -> None:
        """Run in a PyMeasure worker."""
        from mesoq.procedures.runner import run_procedure

        run_procedure(self, self.station, self.out, yes=self.yes, monitor=self.monitor)

    def emit(self, topic: str, record: Any) -> None:
        """A PyMeasure worker replaces this; without one, nobody listens."""

    def should_stop(self) -> bool:
        """A PyMeasure worker replaces this."""
        return False


class UsesWorkers(Experiment):
    """A procedure whose independent jobs can run on several processes, or on a cluster."""

    workers = IntegerParameter(
        "Workers",
        default=0,
        minimum=0,
        maximum=1024,
        description="Local processes; 0 is as many as pay, up to all cores.",
    )
    scheduler = Parameter("Scheduler", default="", description="A Dask scheduler's address.")

    def idle_options(self) -> Mapping[str, str]:
        """A cluster has workers of its own."""
        return {"workers": "with --scheduler"} if self.scheduler else {}


class RepeatsSeeds(UsesWorkers):
    """A task that can be repeated with other masks."""

    seeds = IntegerParameter(
        "Seeds",
        default=1,
        minimum=1,
        maximum=MOST_SEEDS,
        description="Repeat the task with so many seeds, from --seed on, and test across them.",
    )

    @property
    def seed_count(self) -> int:
        """How many seeds the run takes."""
        return int(self.seeds)

    def idle_options(self) -> Mapping[str, str]:
        """A single run has no jobs to hand out."""
        if self.over or self.seeds > 1:
            return super().idle_options()
        return dict.fromkeys(("workers", "scheduler"), "without --seeds or --over")


def _allowed(parameter: Parameter) -> str:
    if hasattr(parameter, "choices"):
        return "one of " + ", ".join(map(str, parameter.choices))
    if hasattr(parameter, "minimum"):
        kind = "a whole number" if isinstance(parameter, IntegerParameter) else "a number"
        return f"{kind} from {parameter.minimum:,} to {parameter.maximum:,}"
    return "true or false"
