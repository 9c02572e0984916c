"""The flags that overrule what the table reader finds out by itself."""

from typing import TYPE_CHECKING

from pymeasure.experiment import ListParameter, Parameter

from mesoq.procedures.base import Experiment

if TYPE_CHECKING:
    from mesoq.reservoir.series import TableFormat


class ReadsTables(Experiment):
    """A procedure that reads a user's table."""

    time = Parameter(
        "Time column", default="", description="Its name; none takes the rows as even steps."
    )
    missing = Parameter(
        "Marks for no value",
        default="",
        description="Such as -1,ERR, or none. Without it: nines far from the data, such as -999.",
    )
    header = Parameter("Header line", default="", description="The line of the names, or none.")
    delimiter = Parameter("Delimiter", default="", description="One character, tab or space.")
    decimal = ListParameter(
        "Decimal mark",
        choices=["auto", "point", "comma"],
        default="auto",
        description="Of the file.",
    )
    sheet = Parameter(
        "Sheet", default="", description="Of a workbook; needed if several hold data."
    )
    run_id = Parameter("QCoDeS run", default="", description="In a database that holds several.")

    def table_format(self) -> "TableFormat":
        """What these flags say of the file."""
        from mesoq.reservoir.series import TableFormat

        return TableFormat.of({name: getattr(self, name) for name in ReadsTables.declared()})
