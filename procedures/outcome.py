"""What a procedure hands to the runner: a plan before it starts, an outcome when it is done."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    import matplotlib.figure

    from mesoq.reservoir.comparison import Losses

COLUMN, PAGE = 3.4, 7.0  # a journal's widths, in inches
CONDUCTANCE = "Conductance (e²/h)"
Canvas: TypeAlias = "matplotlib.figure.Figure"
Columns = Mapping[str, Any]  # header -> values, all of one length


def literal(text: object) -> str:
    """Users' text for a figure, where a pair of dollar signs would start a formula."""
    return str(text).replace("$", r"\$")


def stacked(header: str, parts: Mapping[str, Columns]) -> Columns:
    """Named parts with the same columns, one below the other, after a column of their names."""
    whole: dict[str, list[Any]] = defaultdict(list)
    for name, columns in parts.items():
        for key, values in columns.items():
            whole[key] += list(values)
        whole[header] += [name] * len(values)
    return {header: whole.pop(header), **whole}


@dataclass(frozen=True)
class Plan:
    """What a run would do. ``--dry-run`` prints it and stops."""

    lines: Sequence[str]
    ask_first: bool = False  # it moves a rack, or spends time on a quantum processor
    inputs_digest: str = ""  # a resumed run must find the same inputs
    seconds: float = 0.0  # on the rack
    further_seed_seconds: float = 0.0  # of those, what another seed must measure again


def duration(seconds: float) -> str:
    """A length of time in the unit that suits it, from "0.1 s" to "2.5 years"."""
    units = {"years": 365.25 * 86_400, "days": 86_400, "hours": 3600, "minutes": 60}
    name, size = next(((n, s) for n, s in units.items() if seconds >= 2 * s), ("s", 1))
    return f"{max(seconds / size, 0.1):,.{int(seconds < 10 * size)}f} {name}"


@dataclass(frozen=True)
class Figure:
    """Stored as ``name.png`` and ``name.pdf``, with the numbers behind it in ``name.csv``."""

    name: str
    caption: str
    draw: Callable[[Canvas], object]
    numbers: Columns
    inches: tuple[float, float] = (COLUMN, 2.5)


@dataclass(frozen=True)
class Table:
    """Shown in the report, and stored as ``name.csv``.

    The report puts a header such as ``noise_e2_h`` into words, and shows a share in percent. It
    leaves a ``verbatim`` table alone, since its headers are the user's own.
    """

    name: str
    caption: str
    columns: Columns
    verbatim: bool = False


@dataclass(frozen=True)
class Outcome:
    """``summary`` is printed and heads the report. Each control holds the keys of ``metrics``."""

    summary: Sequence[str]
    metrics: Mapping[str, Any]
    controls: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    details: Mapping[str, Any] = field(default_factory=dict)
    figures: Sequence[Figure] = ()
    tables: Sequence[Table] = ()
    subject: str = "device"  # what ``metrics`` describe, as a column's header
    engine: Mapping[str, Any] | None = None  # the circuit engine, where one was used
    chosen: Mapping[str, Any] = field(default_factory=dict)  # values of options left to the run
    losses: "Losses | None" = None  # from which the run gives its verdict

    def extended(self, **more: Any) -> "Outcome":
        """With further entries at the end of these lists and mappings."""
        for name, new in more.items():
            old = getattr(self, name)
            more[name] = {**old, **new} if isinstance(old, Mapping) else [*old, *new]
        return replace(self, **more)
