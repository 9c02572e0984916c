"""How a programmer is trained: the published protocol, and a tuned one."""

from bisect import bisect_right
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import accumulate

import numpy as np
from numpy.typing import ArrayLike

from mesoq.errors import InputError
from mesoq.reservoir.qfwp.adam import Adam
from mesoq.reservoir.qfwp.architecture import Architecture
from mesoq.reservoir.qfwp.newton import TRIALS
from mesoq.reservoir.qfwp.variants import Factor
from mesoq.typing import Floats

_STARTS = (1, 2, 3, 4)
_FEWEST_EPOCHS_FOR_STARTS = 40  # with fewer, none would catch up with the cautious fit
_MOST_CAUTIOUS_EPOCHS = 20  # by then it has converged
_WARM_UP = 50  # the rate rises over one part in so many of a stage


@dataclass(frozen=True)
class RecipeStage:
    """Epochs of Adam if ``rate`` is given, else of Levenberg-Marquardt."""

    name: str
    epochs: int
    rate: float | None = None
    ridge: float = 0.0  # towards the first weights in the first stage, and else towards zero
    follows: tuple[int, ...] = ()  # starts from the best of these stages, or afresh
    gain: float = 0.3  # from x to the angles in a fresh stage; a small one is nearly linear


@dataclass(frozen=True)
class Recipe:
    """Stages to go through in order, with the windows in a batch and the settings of Adam."""

    name: str
    batch: int
    adam: Adam
    stages: tuple[RecipeStage, ...]
    finalists: tuple[int, ...]  # stages; a later one must clearly win on held-out training windows

    def __str__(self) -> str:
        return f"recipe {self.name}, {self.epochs:,} epochs, batch {self.batch}"

    @cached_property
    def starts(self) -> tuple[int, ...]:
        """The first epoch of each stage, from zero, and then the number of all epochs."""
        return tuple(accumulate((stage.epochs for stage in self.stages), initial=0))

    @property
    def epochs(self) -> int:
        """Those of all stages together."""
        return self.starts[-1]

    def stage_at(self, epoch: int) -> int:
        """The index of the stage that holds an epoch."""
        return bisect_right(self.starts, epoch) - 1

    def held_out(self, windows: int) -> int:
        """How many training windows are kept back to choose among the finalists."""
        return windows // 8 if len(self.finalists) > 1 else 0

    def most_rows(self, training: int, test: int) -> tuple[int, int]:
        """At most how many windows an engine is asked to read, and to differentiate."""
        held = self.held_out(training)
        newton = sum(stage.epochs for stage in self.stages if stage.rate is None)
        passes = self.epochs + TRIALS * newton
        values = passes * (training - held) + (self.epochs + 1) * test + len(self.finalists) * held
        return values, self.epochs * (training - held)

    def rates(self, stage: RecipeStage, steps: Floats, total: int) -> Floats:
        """The learning rate at these steps of a stage: constant, or a warm-up and a cosine."""
        done = (steps + 0.5) / total
        tuned = np.minimum(1, _WARM_UP * done) * (1 + np.cos(np.pi * done)) / 2
        return (stage.rate or 0.0) * (np.ones_like(done) if self.name == "paper" else tuned)

    def initial_weights(
        self, stage: int, architecture: Architecture, window: int, seed: int, mean: ArrayLike
    ) -> Floats:
        """The weights that a fresh stage starts from. ``mean`` is that of each input feature."""
        rng = np.random.default_rng([seed, 2, stage])
        if self.name == "tuned" and "heads_weight" in architecture.layout:
            # Angles that add up without decay need smaller steps.
            decays = architecture.rule.keep != Factor.ONE
            gain = self.stages[stage].gain / (1 if decays else window**0.5)
            return _filter_bank(architecture, gain, mean, rng)
        weights = rng.uniform(-1, 1, architecture.size)
        for name, part in architecture.split(weights).items():
            part *= architecture.initial_bound(name)
        return weights


@cache  # the runs of a grid share one
def recipe_for(name: str, epochs: int, batch: int | None = None) -> Recipe:
    """The recipe ``tuned`` or ``paper``, with so many epochs in all."""
    if name not in ("tuned", "paper"):
        raise InputError(f"there is no recipe {name!r}; there are tuned, paper")
    if epochs < 1:
        raise InputError(f"training needs at least one epoch, not {epochs}")
    if name == "paper":
        return Recipe(name, batch or 4, Adam(), (RecipeStage("Adam", epochs, rate=1e-3),), (0,))

    adam = Adam(beta2=0.99)
    batch = batch or 16
    cautious = (
        epochs if epochs < _FEWEST_EPOCHS_FOR_STARTS else min(_MOST_CAUTIOUS_EPOCHS, epochs // 3)
    )
    first = RecipeStage("cautious fit", cautious, ridge=200.0, gain=0.09)
    if cautious == epochs:
        return Recipe(name, batch, adam, (first,), (0,))
    each = (epochs - cautious) * 3 // 4 // len(_STARTS)
    stages = (
        first,
        *(RecipeStage(f"start {n}", each, rate=2e-2) for n in _STARTS),
        RecipeStage(
            "close fit", epochs - cautious - len(_STARTS) * each, ridge=100.0, follows=_STARTS
        ),
    )
    return Recipe(name, batch, adam, stages, (0, len(stages) - 1))


def _filter_bank(
    architecture: Architecture, gain: float, mean: ArrayLike, rng: np.random.Generator
) -> Floats:
    """Each angle starts as a small moving average of x - mean, with a memory of its own."""
    layers, qubits, readout, features = architecture.shape
    rule = architecture.rule
    outputs = architecture.outputs
    lines = np.zeros((1 + features, len(rule.heads), layers + qubits))
    offsets = lines[0]
    slopes = lines[1:, 0, :layers]
    slopes[:] = rng.normal(0, gain / features**0.5, slopes.shape)
    offsets[0, :layers] = -np.atleast_1d(mean) @ slopes
    offsets[0, layers:] = rng.normal(0, 0.6, qubits)
    offsets[1:] = 1.0
    if rule.keep != Factor.ONE:
        offsets[-1, :layers] = rng.permutation(np.linspace(1.0, 0.2, layers))
        offsets[-1, layers:] = rng.uniform(0.3, 0.9 if rule.keep == Factor.OLD else 1.5, qubits)
    gains = rng.normal(0, 0.6 / readout**0.5, outputs * readout)
    return architecture.from_lines(np.concatenate([lines.ravel(), gains, np.zeros(outputs)]))
