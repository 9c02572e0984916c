"""What the columns of a table hold, and which of them the user means."""

import re
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from mesoq.errors import InputError
from mesoq.reservoir.series.fields import commonest_kind, decimal_mark, plain, to_numbers
from mesoq.reservoir.series.record import Table

TIME_NAME = re.compile(
    r"(t|(unix|elapsed|date)?time(stamp|step)?|elapsed|date|datum|zeit|epoch|year|month|week|day|step)"
    r"(s|ms|us|μs|ns|sec|seconds|min|h|utc)?"
)


class Columns:
    def __init__(self, table: Table) -> None:
        self.table = table
        self.heads = [[str(x) for x in c.iloc[:: 1 + len(c) // 50]] for c in table.columns]
        self.kinds = [commonest_kind(head) for head in self.heads]
        # Without the unit in brackets: "Time (s)" is "time".
        self.keys = [plain(re.sub(r"[(\[].*", "", "".join(n[:1]))) for n in table.names]
        # A time in an unknown spelling is refused, and not passed over with its gaps.
        for i, key in enumerate(self.keys):
            numbered = re.search(r"\d", self.heads[i][0]) and "date" not in self.kinds
            if self.kinds[i] == "text" and numbered and TIME_NAME.fullmatch(key):
                self.kinds[i] = "date"

    @cached_property
    def mark(self) -> str | None:
        return decimal_mark(field for head in self.heads[:100] for field in head)

    def numbers(self, position: int) -> NDArray[np.float64]:
        column = self.table.columns[position]
        if column.dtype.kind == "f":
            return np.array(column)
        return to_numbers(column.astype("string[pyarrow]"), self.table.delimiter, self.mark)

    def varies(self, position: int) -> bool:
        column = self.table.columns[position]
        return bool((column != column.iloc[0]).any())

    def only_measured(self, axes: list[int]) -> int:
        numeric = [i for i, kind in enumerate(self.kinds) if kind == "number"]
        measured = [i for i in numeric if i not in axes]
        if len(measured) > 1:  # a constant column is a label, such as a sensor's number
            measured = [i for i in measured if self.varies(i)] or measured
        if len(measured) > 1:
            raise InputError(f"choose a column with --column: {self._listed(measured)}")
        if not measured:
            raise InputError(f"no column holds a measured quantity: {self._listed()}")
        return measured[0]

    def find(self, wanted: str) -> int:
        names = self.table.names
        exact = [i for i, own in enumerate(names) if wanted in own]
        if not exact and wanted.isdecimal() and len(wanted) < 9 and int(wanted) < len(names):
            return int(wanted)
        key = plain(wanted) or wanted
        found = (
            exact
            or [i for i, own in enumerate(names) if key in map(plain, own)]
            or [i for i, own in enumerate(self.keys) if key == own]
        )
        if len(found) > 1:
            raise InputError(
                f"'{wanted}' fits several columns; give a position: {self._listed(found)}"
            )
        if not found:
            raise InputError(f"it has no column '{wanted}', only {self._listed()}")
        return found[0]

    def _listed(self, positions: list[int] | None = None) -> str:
        every = positions or range(len(self.kinds))
        shown = [
            " ".join([str(i), *(f"({n[:40]!r})" for n in self.table.names[i][:1])])
            for i in every[:20]
        ]
        return ", ".join(shown) + (f" and {len(every) - 20} more" if len(every) > 20 else "")
