"""A table's inputs and targets."""

import numpy as np

from mesoq.errors import InputError
from mesoq.reservoir.series.fields import kind_of
from mesoq.reservoir.series.record import Examples, Names
from mesoq.reservoir.series.stretches import measured, whole_rows
from mesoq.reservoir.series.table import Table


def examples_from(table: Table, targets: Names, inputs: Names, stretches: bool) -> Examples:
    """The rows that hold every input and target. One target may be text, which gives labels."""
    wanted, given = table.find(targets), table.find(inputs)
    axes = table.time_columns(sweeps=False)
    for position in set(wanted) & set(given):
        raise InputError(
            f"the target {table.label(position)} is also an input; take it out of --inputs"
        )
    others = [i for i in table.positions if table.kinds[i] != "missing" and i not in wanted + axes]
    given = given or [i for i in others if table.kinds[i] == "number" or table.varies(i)]
    if not given:
        raise InputError(f"no column is left for the inputs; give --inputs from {table.listed()}")
    labelled = len(wanted) == 1 and table.kinds[wanted[0]] == "text"
    numeric = given if labelled else given + wanted
    values = np.column_stack([measured(table, position) for position in numeric])
    lacking = np.isnan(values)
    for row, at in np.argwhere(lacking & ~lacking.all(axis=1, keepdims=True))[:9999]:
        field = table.field(row, numeric[at])
        if kind_of(field) == "text" and field not in table.format.marks:
            raise InputError(
                f"{table.where(row)}: the text '{field}' in {table.label(numeric[at])} is not a "
                "number; if it marks a gap, give it to --missing"
            )
    x, y = np.hsplit(values, [len(given)])
    if labelled:
        y = table.columns[wanted[0]].to_numpy(str)
        absent = np.isin(y, ["", "nan", "NaN", "NA", "#N/A", "?", *table.format.marks])
        lacking = np.column_stack([lacking, absent])
    kept = whole_rows(table, given + wanted, lacking, axes, even=False)
    rows, times, starts, notes = kept.values, kept.times, kept.starts, kept.notes
    if not stretches and (count := len(x) - len(rows)):
        worst = table.label((given + wanted)[lacking.sum(axis=0).argmax()])
        notes = (f"{count:,} of {len(x):,} rows were left out, most for lack of {worst}.",)
    names = [*map(table.label, given)], [*map(table.label, wanted)]
    return Examples(x[rows], y[rows], *names, table.name, times, starts, notes, rows, len(x))
