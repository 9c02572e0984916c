"""What Peng et al. report in arXiv:2607.02363, "Stable Self-Modulating Quantum Fast-Weight
Programmers with Bounded Memory Gates"."""

from pathlib import Path

import pandas as pd

SERIES = ("jaynes-cummings", "transmon")
QUBITS = (4, 6, 8, 10, 12, 14)
WINDOWS = (4, 8, 16, 32, 64)
LONG_WINDOWS = (32, 64)
SEED = 42

# Table 1: the mean and the median of the final test MSE over the long windows, for each series.
TABLE = {
    "standard": ((7.35e-2, 1.46e-3), (5.37e-3, 2.18e-3)),
    "new": ((6.22e-3, 2.08e-3), (1.81e-3, 7.37e-4)),
    "old": ((6.63e-3, 1.93e-5), (1.58e-4, 1.31e-5)),
    "full": ((3.91e-4, 1.24e-5), (6.37e-4, 1.17e-5)),
    "bounded-old": ((1.34e-5, 7.02e-6), (1.69e-5, 6.07e-6)),
    "bounded-full": ((1.94e-5, 1.35e-5), (3.66e-5, 1.08e-5)),
}

# A row for each run of an unbounded variant, with the columns of a grid's own runs.csv.
RUNS = pd.read_csv(Path(__file__).with_name("published_qfwp.csv"), comment="#")

# Of the cells in which all four unbounded variants completed, those that beat standard.
WINS = (
    {"new": "15 of 28", "old": "21 of 28", "full": "21 of 28"},
    {"new": "22 of 26", "old": "22 of 26", "full": "25 of 26"},
)
