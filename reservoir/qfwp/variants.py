"""The update rules: Theta_t = D * write + Theta_(t-1) * keep, entry by entry.

D, M_new and M_old are outer products of affine heads of the input at step t.
"""

from enum import IntEnum
from typing import NamedTuple

from mesoq.errors import InputError


class Factor(IntEnum):
    ONE = 0
    NEW = 1  # M_new
    OLD = 2  # M_old
    TANH_OLD = 3
    SIGMOID_OLD = 4
    ONE_MINUS_KEEP = 5


class Rule(NamedTuple):
    write: Factor
    keep: Factor

    @property
    def heads(self) -> tuple[str, ...]:
        """The outer products that this rule uses, in the order of their weights."""
        return (
            ("update",)
            + ("new",) * (self.write == Factor.NEW)
            + ("old",) * (self.keep != Factor.ONE)
        )


VARIANTS = {
    "bounded-old": Rule(Factor.ONE, Factor.TANH_OLD),
    "bounded-full": Rule(Factor.NEW, Factor.TANH_OLD),
    "standard": Rule(Factor.ONE, Factor.ONE),
    "new": Rule(Factor.NEW, Factor.ONE),
    "old": Rule(Factor.ONE, Factor.OLD),
    "full": Rule(Factor.NEW, Factor.OLD),
    "complementary": Rule(Factor.ONE_MINUS_KEEP, Factor.SIGMOID_OLD),
}


def rule_of(variant: str) -> Rule:
    if variant not in VARIANTS:
        raise InputError(f"there is no variant {variant!r}; there are {', '.join(VARIANTS)}")
    return VARIANTS[variant]
