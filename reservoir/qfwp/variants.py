"""The update rules: Theta_t = D * write + Theta_(t-1) * keep, entry by entry.

D, M_new and M_old are outer products of affine heads of the input at step t.
"""

import math
from collections.abc import Callable, Mapping
from enum import IntEnum
from typing import Any, NamedTuple

from mesoq.errors import InputError


class Factor(IntEnum):
    """What D or Theta_(t-1) is multiplied by."""

    ONE = 0
    NEW = 1  # M_new
    OLD = 2  # M_old
    TANH_OLD = 3
    SIGMOID_OLD = 4
    ONE_MINUS_KEEP = 5


class Rule(NamedTuple):
    """A variant's two factors: ``write`` on the update D, and ``keep`` on the old angles."""

    write: Factor
    keep: Factor

    @property
    def heads(self) -> tuple[str, ...]:
        """The outer products that this rule uses, in the order of their weights."""
        used = {"update": True, "new": self.write == Factor.NEW, "old": self.keep != Factor.ONE}
        return tuple(filter(used.get, used))

    def gates(self, heads: Mapping[str, Any], tanh: Callable[[Any], Any]) -> tuple[Any, Any]:
        """The two factors, from whole arrays of the heads' outer products."""
        keep = heads.get("old", 1.0)
        if self.keep == Factor.TANH_OLD:
            keep = tanh(keep)
        elif self.keep == Factor.SIGMOID_OLD:
            keep = (1 + tanh(keep / 2)) / 2
        return 1 - keep if self.write == Factor.ONE_MINUS_KEEP else heads.get("new", 1.0), keep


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
    """The rule of a variant's name."""
    if variant not in VARIANTS:
        raise InputError(f"there is no variant {variant!r}; there are {', '.join(VARIANTS)}")
    return VARIANTS[variant]


def step_of(
    write_rule: int, keep_rule: int, one: Any, update: Any, new: Any, old: Any
) -> tuple[Any, Any, Any, Any, Any, Any]:
    """What one entry of D, M_new and M_old does to its angle: theta -> written + keep theta.

    Returns written, keep, the new angle's derivatives by D and by M_new, and the a and b of its
    derivative a theta + b by M_old. The CPU's kernels compile this for eight angles at once, and
    the GPU's for one; ``one`` is the number 1 in the caller's type.
    """
    write, keep, keep_slope, through_write = one, one, one, one - one
    if keep_rule == Factor.OLD.value:
        keep = old
    elif keep_rule == Factor.TANH_OLD.value:
        keep = math.tanh(old)
        keep_slope = one - keep * keep
    elif keep_rule == Factor.SIGMOID_OLD.value:
        half = one / (one + one)
        keep = half + half * math.tanh(half * old)
        keep_slope = keep * (one - keep)
    if write_rule == Factor.NEW.value:
        write = new
    elif write_rule == Factor.ONE_MINUS_KEEP.value:
        write, through_write = one - keep, through_write - update * keep_slope
    return update * write, keep, write, update, keep_slope, through_write
