"""The three computations that a training asks for."""

from collections.abc import Generator
from typing import Any, NamedTuple, TypeVar

from mesoq.reservoir.qfwp.adam import Adam
from mesoq.typing import Floats, Integers


class Descent(NamedTuple):
    """Asks for a step of Adam at each rate, on successive batches of the rows.

    The answer is the new state, the summed squared error, and the new weights' errors at the
    ``tested`` rows. On divergence the sum is NaN, and the rest means nothing.
    """

    state: Floats  # (3, weights): the weights and Adam's two moments
    rows: Integers
    rates: Floats
    done: int  # Adam's steps so far
    adam: Adam
    tested: Integers


class Errors(NamedTuple):
    """Asks for the predictions less the targets, as (rows, outputs)."""

    weights: Floats
    rows: Integers


class Products(NamedTuple):
    """Asks for [J e]^T [J e], with J the derivatives of the errors e by the model's lines."""

    weights: Floats
    rows: Integers


Request = Descent | Errors | Products
Result = TypeVar("Result")
Asking = Generator[Request, Any, Result]  # yields requests, and is sent their answers
