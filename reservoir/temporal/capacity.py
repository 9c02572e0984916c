"""Information processing capacity (Dambre et al., Sci. Rep. 2, 514, 2012), on held-out steps.

The targets are products of orthonormal polynomials of past inputs. The capacity for one is
1 - MSE / variance of the best linear readout, and counts only above a threshold of significance.
"""

from dataclasses import dataclass
from itertools import combinations, combinations_with_replacement
from math import comb

import numpy as np
from scipy.special import chdtri, eval_legendre

from mesoq.errors import InputError
from mesoq.reservoir.device.significance import LEVEL
from mesoq.reservoir.readout.ridge import fit_in_time
from mesoq.reservoir.temporal.encodings import delayed
from mesoq.reservoir.threads import side_by_side
from mesoq.typing import Floats, Singles

MAX_TARGETS = 50_000
_TARGETS_AT_ONCE = 64
_PENALTY = np.array([1e-6])


@dataclass(frozen=True)
class CapacityTask:
    """Inputs are independent, and either -1 or 1, or uniform between. The first half trains."""

    inputs: Floats
    delays: int
    terms: list[tuple[int, ...]]  # the delay of each factor; one that repeats raises the order

    @classmethod
    def draw(
        cls, steps: int, delays: int, degree: int, binary: bool, rng: np.random.Generator
    ) -> "CapacityTask":
        """Random inputs, and every product of up to ``degree`` factors within ``delays`` steps."""
        degrees = range(1, degree + 1)
        count = sum(comb(delays + (0 if binary else d - 1), d) for d in degrees)
        if count > MAX_TARGETS:
            raise InputError(
                f"{delays} delays up to degree {degree} make {count:,} targets, "
                f"and the limit is {MAX_TARGETS:,}"
            )
        choose = combinations if binary else combinations_with_replacement  # a bit squared is 1
        inputs = rng.choice([-1.0, 1.0], steps) if binary else rng.uniform(-1, 1, steps)
        return cls(inputs, delays, [term for d in degrees for term in choose(range(delays), d)])

    @property
    def first_test(self) -> int:
        """The step at which the test begins."""
        return len(self.inputs) // 2

    @property
    def threshold(self) -> float:
        """Features that know nothing of the input pass it, for any target, once in 10,000 runs."""
        return float(chdtri(1, LEVEL / len(self.terms)) / (len(self.inputs) - self.first_test))

    def capacities(self, features: Singles) -> tuple[Floats, Floats]:
        """Of features (steps, nodes): the capacity for each term, and the total at each test step.

        The mean of the second is the sum of the first.
        """
        orders = range(1, len(self.terms[-1]) + 1)
        polynomials = {n: delayed(eval_legendre(n, self.inputs), self.delays) for n in orders}
        training, test = slice(self.delays, self.first_test), slice(self.first_test, None)
        unseen = features[test].astype(float)

        def some(start: int) -> tuple[Floats, Floats]:
            terms = self.terms[start : start + _TARGETS_AT_ONCE]
            targets = np.ones((len(self.inputs), len(terms)), order="F")
            for column, term in zip(targets.T, terms, strict=True):
                for delay in sorted(set(term)):
                    column *= polynomials[term.count(delay)][:, delay]
            model = fit_in_time(features[training], targets[training], _PENALTY)
            errors = unseen @ model.weights + model.intercept - targets[test]
            spreads = (targets[test] - targets[test].mean(axis=0)) ** 2
            explained = (spreads - errors**2) / spreads.mean(axis=0)
            explained[:, ~(explained.mean(axis=0) > self.threshold)] = 0
            return explained.mean(axis=0), explained.sum(axis=1)

        starts = range(0, len(self.terms), _TARGETS_AT_ONCE)
        by_term, by_step = zip(*side_by_side(some, starts), strict=True)
        return np.concatenate(by_term), np.sum(by_step, axis=0)

    def by_degree_and_delay(self, capacities: Floats) -> Floats:
        """(degrees, delays): sums by a term's degree and by its longest delay."""
        table = np.zeros((len(self.terms[-1]), self.delays))
        np.add.at(table, tuple(np.array([(len(t) - 1, t[-1]) for t in self.terms]).T), capacities)
        return table
