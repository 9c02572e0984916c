"""The transport paper's spoken digits: Figures 3 and 5."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mesoq.procedures.context import Run
from mesoq.procedures.papers.claims import Findings
from mesoq.procedures.transport.figures import digits as digits_figures
from mesoq.procedures.transport.figures.scan import scan_figure
from mesoq.procedures.transport.speech import Speech, find_corpus, heard
from mesoq.reservoir.speech.recognition import ClipMethod, Features, learning_curve
from mesoq.reservoir.task import Settings, Task
from mesoq.reservoir.temporal.scans import FITS, Ladder, Responders, pixel_features
from mesoq.typing import Floats

CLIPS = 500
_EPOCHS = 50
_OTHER_SPEECH = "TI46 is licensed, so the speech differs, and so does the sample"
_CLIPS_IN = {"train": 450, "test": 50}
_LEVELS = {"train": 0.98, "test": 0.95}  # accuracies that the paper counts as good
_SHARE_TOLERANCE = 0.15


class _Sample(NamedTuple):
    """What the paper reports of one sample, for training and then for the test."""

    name: str
    panels: tuple[str, ...]
    best: tuple[float, ...]  # its best accuracies, where they are given
    shares: tuple[float, float]  # of the values of V at which it reaches `_LEVELS`


_SAMPLES = [
    _Sample("sample 1", ("3c", "3d", "3e"), (0.996, 0.94), (0.8, 0.5)),
    _Sample("sample 2", ("5a", "5b", "5c"), (0.993, 0.96), (0.6, 0.63)),
    _Sample("sample 3", ("5d",), (), (0.05, 0.08)),
]


def paper_clips(run: Run, source: Path | None, seed: int) -> Speech:
    """At most 500 clips, as many of each class, in ten folds."""
    found = find_corpus(run, source)
    rng = np.random.default_rng(seed)
    labels = np.array([clip.label for clip in found.clips])
    each = CLIPS // len(found.classes)
    kept = [rng.permutation(np.flatnonzero(labels == label))[:each] for label in found.classes]
    clips = [found.clips[n] for n in np.sort(np.concatenate(kept))]
    return heard(run, replace(found, clips=clips), "folds", seed)


def speech_findings(run: Run, speech: Speech, ladders: list[Ladder], found: Findings) -> None:
    """As in the paper: one split of 9 to 1, the single-layer network, and its best epoch."""
    task = replace(speech.task, final=None)
    on = " (synthetic speech)" if speech.recordings.synthetic else ""
    for panel, figure in zip("ab", digits_figures.one_clip(speech, "pixels"), strict=True):
        found.show(figure, f"3{panel}")

    def best_epoch(responders: Responders, bits: int) -> dict[str, dict[str, float]]:
        curves = _learning_curves(task, pixel_features(task.inputs, responders, bits))
        return {
            name: {"train_accuracy": training.max(), "test_accuracy": test.max()}
            for name, (training, test) in curves.items()
        }

    for sample, ladder in zip(_SAMPLES, ladders, strict=True):
        with run.progress(f"digits, {sample.name}", len(ladder.amplitudes_V)) as advance:
            rows = ladder.against_amplitude(best_epoch, advance)
        if sample.best:
            _best_amplitude(speech, task, ladder, sample, on, found)
        for (part, level), published in zip(_LEVELS.items(), sample.shares, strict=True):
            values = {
                name: np.mean([row[f"{name}_{part}_accuracy"] >= level for row in rows])
                for name in FITS
            }
            quantity = f"share of V with {part} accuracy of {level:.0%} or more{on}"
            place = f"Fig. {sample.panels[-1]}"
            found.compare(place, quantity, published, values, _SHARE_TOLERANCE, _OTHER_SPEECH)
        figure = scan_figure({sample.name: rows}, "V", "test_accuracy")
        found.show(figure, sample.panels[-1], f"{ladder.bits} gates{on}. ")


def _best_amplitude(
    speech: Speech, task: Task, ladder: Ladder, sample: _Sample, on: str, found: Findings
) -> None:
    """The learning curve and the confusion matrix at one V, and their claims."""
    rung, responders = ladder.most_orderly()
    features = pixel_features(task.inputs, responders, ladder.bits)
    curves = _learning_curves(task, features)
    network = Settings(ladder.device.choice, ladder.bits, readout="network", epochs=_EPOCHS)
    guesses = {name: ClipMethod(network).fit_features(task, features[name]).test for name in FITS}
    truth = task.targets[task.tested]

    def claim(quantity: str, published: float, clips: int, values: dict[str, float]) -> None:
        # Two standard errors of the published figure, which rests on few clips.
        tolerance = 2 * np.sqrt(published * (1 - published) / clips)
        place = f"Fig. {sample.panels[0]}"
        found.compare(place, quantity + on, published, values, tolerance, _OTHER_SPEECH)

    for column, (part, clips) in enumerate(_CLIPS_IN.items()):
        best = {name: curves[name][column].max() for name in FITS}
        claim(f"{part} accuracy at the best epoch", sample.best[column], clips, best)
    last = {name: np.mean(guesses[name] == truth) for name in FITS}
    claim(
        "test accuracy over ten folds, at the last epoch", sample.best[1], _CLIPS_IN["test"], last
    )
    lead = f"{sample.name.capitalize()}, V = {ladder.amplitudes_V[rung]:.3g} V. "
    recordings = speech.recordings
    found.show(digits_figures.learning_curve(curves, recordings.synthetic), sample.panels[0], lead)
    matrix = digits_figures.confusion(truth, guesses["device"], recordings.classes, f"Clips{on}")
    found.show(matrix, sample.panels[1], lead)


def _learning_curves(task: Task, features: dict[str, Features]) -> dict[str, tuple[Floats, Floats]]:
    return {name: learning_curve(task, read, _EPOCHS) for name, read in features.items()}
