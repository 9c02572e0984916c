"""Everything that a training has done so far, and its checkpoint file."""

from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from mesoq.reservoir.arrays import checked_arrays, stored_arrays
from mesoq.reservoir.qfwp.newton import FIRST_DAMPING
from mesoq.reservoir.qfwp.recipes import Recipe
from mesoq.typing import Floats


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """Where a training stands. It never changes, so it can be stored at any moment."""

    state: Floats  # (3, weights): the weights, and Adam's two moments
    ends: Floats  # (stages, weights): each stage's weights after its last finite epoch
    history: Floats  # (epochs, 2): training and test MSE
    epoch: int = 0  # finished epochs
    step: int = 0  # finished steps of the next one
    loss: float = 0.0  # their summed squared error
    damping: float = FIRST_DAMPING

    @classmethod
    def blank(cls, size: int, recipe: Recipe) -> "Checkpoint":
        """Before the first stage, for a model of ``size`` weights."""
        history = np.full((recipe.epochs, 2), np.nan)
        return cls(np.zeros((3, size)), np.zeros((len(recipe.stages), size)), history)

    def begun(self, stage: int, weights: Floats) -> "Checkpoint":
        """At the start of a stage, with these weights and a fresh optimiser."""
        state = np.zeros_like(self.state)
        ends = self.ends.copy()
        state[0] = ends[stage] = weights
        return replace(self, state=state, ends=ends, damping=FIRST_DAMPING)

    def recorded(
        self, stage: int, state: Floats, errors: tuple[float, float], damping: float
    ) -> "Checkpoint":
        """After one more epoch, which ended in this state with these training and test MSEs."""
        ends = self.ends.copy()
        history = self.history.copy()
        ends[stage] = state[0]
        history[self.epoch] = errors
        return Checkpoint(state, ends, history, self.epoch + 1, damping=damping)


@dataclass(frozen=True, eq=False)
class Trained:
    """The outcome of a finished training."""

    weights: Floats
    test_mse: float  # after divergence, the last finite one; NaN if there was none
    diverged_at: int  # the epoch, from one; zero if it did not
    stage: int  # whose weights these are
    history: Floats  # (epochs, 2): training and test MSE, NaN where nothing ran


def load_state(kind: type, path: Path, size: int, recipe: Recipe) -> Any:
    """Read a `Checkpoint` or a `Trained`, which must be of this size and recipe."""
    blank = vars(Checkpoint.blank(size, recipe)) | {"weights": np.zeros(size)}
    shapes = {field.name: np.shape(blank.get(field.name, 0)) for field in fields(kind)}
    with stored_arrays(path) as arrays:
        stored = checked_arrays(arrays, shapes)
        if not 0 <= stored.get("epoch", 0) <= recipe.epochs or stored.get("step", 0) < 0:
            raise ValueError(f"it stands at epoch {stored['epoch']}")
    return kind(**stored)
