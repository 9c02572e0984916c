"""Whether the bars of the tutorial's figure cover a repeat: python -m benchmarks.bars [REPEATS]

The command runs on the simulated dot, once for each of several first seeds.
"""

import sys
import tempfile
from itertools import permutations
from pathlib import Path

import numpy as np

from mesoq.instruments.station.file import PACKAGED
from mesoq.procedures.folder import read_result
from mesoq.procedures.monitor import Monitor
from mesoq.procedures.runner import run_procedure
from mesoq.procedures.transport.digits import Digits

SEEDS = 5


def figure_of(first_seed, out):
    """At each temperature: the mean, the bar's two ends, and each seed's score (seeds, values)."""
    procedure = Digits(over="temperature=0.05:2:3", seeds=SEEDS, seed=first_seed, max_patterns=900)
    folder = run_procedure(procedure, PACKAGED / "dot.yaml", out, monitor=Monitor(aside=True))
    numbers = np.genfromtxt(folder / "over.csv", delimiter=",", names=True)
    seeds = [run["metrics"]["test_accuracy"] for run in read_result(folder)["details"]["per_seed"]]
    return numbers["device_test_accuracy"], numbers["device_low"], numbers["device_high"], seeds


def main(repeats):
    with tempfile.TemporaryDirectory() as scratch:
        figures = [figure_of(SEEDS * n, Path(scratch, str(n))) for n in range(repeats)]
    for n, figure in enumerate(figures):
        points = map("{:.2%} ({:.2%} to {:.2%})".format, *figure[:3])
        print(f"From seed {SEEDS * n}: {', '.join(points)}")
    means, singles = [], []
    for (_, low, high, _), (mean, _, _, seeds) in permutations(figures, 2):
        means.append((low <= mean) & (mean <= high))
        singles.append((low <= seeds) & (seeds <= high))
    print(f"Within another run's bar: {np.sum(means)} of {np.size(means)} means of a repeat,")
    print(f"and {np.sum(singles)} of {np.size(singles)} scores of one seed.")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 4)
