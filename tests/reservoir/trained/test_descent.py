from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional

from mesoq.reservoir.trained.adam import Adam
from mesoq.reservoir.trained.descent import EDGE_PENALTY, Learner
from mesoq.reservoir.trained.items import clip_items, row_items, singles
from mesoq.reservoir.trained.surface import EDGE, Surface
from mesoq.reservoir.trained.waves import Waves

AXES, CHANNELS, OUTPUTS, BATCH = 5, 2, 3, 16  # on five axes no grid rounds the tangents


def surface(rng):
    amplitudes = rng.normal(0, 0.3, (12 + AXES, CHANNELS))
    waves = Waves(rng.normal(0, 1.5, (AXES, 6)), amplitudes, np.zeros(CHANNELS))
    white = np.array([0.01, 0.02])
    return Surface(-np.ones(AXES), np.ones(AXES), white, 3 * white, waves)


def loss(learner, parameters, batch, penalties, classes):
    """Written out plainly, for torch to differentiate."""
    frames, labels, noises, wanders = map(torch.tensor, batch)
    wanted, counts = labels[:, :-1], labels[:, -1]
    seen = frames[:, learner.items.windows].flatten(2)
    total = 0
    for n, (masks, shifts, weights, intercept) in enumerate(zip(*parameters, strict=True)):
        names = ("support", "bends", "widths", "wander", "heights", "rest", "noise")
        support, bends, widths, wander, heights, rest, noise = (
            torch.tensor(getattr(learner, name)[n]) for name in names
        )
        places = seen @ (masks * support) + bends + shifts * widths
        places = places.reshape(BATCH, -1, AXES)[:, : learner.patterns]
        moved, waves = (places + wander * wanders).clamp(-1, 1), learner.surfaces[n].waves
        phases = moved @ torch.tensor(singles(waves.vectors))
        terms = torch.cat([phases.cos(), phases.sin(), moved], dim=2)
        read = (terms @ torch.tensor(singles(waves.amplitudes))).flatten(1) / heights - rest
        if classes:
            scores = (read + noise * noises) @ weights + intercept
            smoothing = learner.items.recipe.smoothing
            each = functional.cross_entropy(
                scores, wanted, reduction="none", label_smoothing=smoothing
            )
            total += (counts * each).mean()
        else:
            squares = counts @ (read @ weights + intercept - wanted) ** 2 / BATCH
            total += (squares + noise**2 @ weights**2).log().sum() / 2
        total += penalties[n] * ((masks**2).sum() / len(masks) + (weights**2).sum())
        total += EDGE_PENALTY * (functional.softshrink(places, EDGE) ** 2).mean()
    return total


@pytest.mark.parametrize("classes", [True, False])
@pytest.mark.parametrize("kind", ["rows", "clips"])
def test_the_gradients_are_those_that_torch_finds(kind, classes):
    rng = np.random.default_rng(0)
    labels = singles(np.c_[np.eye(OUTPUTS)[np.arange(40) % OUTPUTS], rng.uniform(0.5, 2, 40)])
    patterns = 7 if kind == "rows" else 130  # which is no multiple of the windows
    inputs = rng.random((40, 6) if kind == "rows" else (40, 64, 40))
    items = (row_items if kind == "rows" else clip_items)(inputs, labels, patterns, rng)
    items = replace(items, recipe=replace(items.recipe, start=1.5))  # some places leave the box
    learner = Learner(items, [surface(rng), surface(rng)], patterns, OUTPUTS, 0)
    arrays = learner.masks, learner.shifts, learner.weights, learner.intercept
    for array in arrays:
        array += rng.normal(0, 0.1, array.shape)
    luck = [rng.normal(size=(BATCH, *shape)) for shape in ([patterns * CHANNELS], [patterns, AXES])]
    batch, penalties = [*items.draw(BATCH), *map(singles, luck)], singles([0.01, 0.2])

    parameters = [torch.tensor(array, requires_grad=True) for array in arrays]
    wanted = torch.autograd.grad(loss(learner, parameters, batch, penalties, classes), parameters)
    for ours, theirs in zip(learner.gradients(*batch, penalties, classes), wanted, strict=True):
        assert ours == pytest.approx(theirs.numpy(), abs=1e-4 * float(theirs.abs().max()))


def test_adam_steps_as_torchs_does():
    ours = Adam(np.linspace(-1, 2, 5), 0.1, 0.3)
    theirs = torch.tensor(ours.array, requires_grad=True)
    optimiser = torch.optim.AdamW([theirs], 0.05, (0.9, 0.99), weight_decay=0.3)
    for gradient in np.random.default_rng(0).normal(size=(20, 5)):
        ours.descend(gradient, 0.5)
        theirs.grad = torch.tensor(gradient)
        optimiser.step()
    assert ours.array == pytest.approx(theirs.detach().numpy())
