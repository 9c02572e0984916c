"""Everything that a training has done so far, and its checkpoint file."""

import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from mesoq.errors import InputError
from mesoq.reservoir.arrays import checked_arrays, save_arrays
from mesoq.reservoir.qfwp.newton import FIRST_DAMPING
from mesoq.reservoir.qfwp.recipes import Recipe
from mesoq.typing import Floats


@dataclass(frozen=True, eq=False)
class Progress:
    """Where a training stands. It never changes, so it can be stored at any moment."""

    state: Floats  # (3, weights): the weights, and Adam's two moments
    ends: Floats  # (stages, weights): each stage's weights after its last finite epoch
    history: Floats  # (epochs, 2): training and test MSE
    epoch: int = 0  # finished epochs
    step: int = 0  # finished steps of the next one
    loss: float = 0.0  # their summed squared error
    damping: float = FIRST_DAMPING

    @classmethod
    def blank(cls, size: int, recipe: Recipe) -> "Progress":
        """Before the first stage, for a model of ``size`` weights."""
        history = np.full((recipe.epochs, 2), np.nan)
        return cls(np.zeros((3, size)), np.zeros((len(recipe.stages), size)), history)

    def begun(self, stage: int, weights: Floats) -> "Progress":
        """At the start of a stage, with these weights and a fresh optimiser."""
        state, ends = np.zeros_like(self.state), self.ends.copy()
        state[0] = ends[stage] = weights
        return replace(self, state=state, ends=ends, damping=FIRST_DAMPING)

    def recorded(
        self, stage: int, state: Floats, errors: tuple[float, float], damping: float
    ) -> "Progress":
        """After one more epoch, which ended in this state with these training and test MSEs."""
        ends, history = self.ends.copy(), self.history.copy()
        ends[stage], history[self.epoch] = state[0], errors
        return Progress(state, ends, history, self.epoch + 1, damping=damping)

    def save(self, path: Path) -> None:
        """Write it as a NumPy archive."""
        save_arrays(path, vars(self))

    @classmethod
    def load(cls, path: Path, size: int, recipe: Recipe) -> "Progress":
        """Read a checkpoint, which must be of this size and recipe."""
        shapes = {name: np.shape(value) for name, value in vars(cls.blank(size, recipe)).items()}
        stored = cls(**_load(path, shapes))
        if not (0 <= stored.epoch <= len(stored.history) and stored.step >= 0):
            raise InputError(f"{path} is damaged: it stands at epoch {stored.epoch}")
        return stored


@dataclass(frozen=True, eq=False)
class Trained:
    """The outcome of a finished training."""

    weights: Floats
    test_mse: float  # after divergence, the last finite one; NaN if there was none
    diverged_at: int  # the epoch, from one; zero if it did not
    stage: int  # whose weights these are
    history: Floats  # (epochs, 2): training and test MSE, NaN where nothing ran

    def save(self, path: Path) -> None:
        """Write it as a NumPy archive."""
        save_arrays(path, vars(self))

    @classmethod
    def load(cls, path: Path, size: int, recipe: Recipe) -> "Trained":
        """Read a result, which must be of this size and recipe."""
        shapes = {"weights": (size,), "history": (recipe.epochs, 2)}
        return cls(**_load(path, dict.fromkeys(cls.__annotations__, ()) | shapes))


def _load(path: Path, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Any]:
    """Numbers of exactly these shapes."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            return checked_arrays(archive, shapes)
    except (OSError, EOFError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is damaged: {error}") from None
