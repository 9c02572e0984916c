"""The three sentences, and a quick part of the panel of impostors."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks import impostors
from mesoq.procedures.outcome import Outcome
from mesoq.procedures.verdict import judged
from mesoq.reservoir.comparison import Losses

ITEMS = np.arange(400)


def losses(**mistakes):
    by_fit = {name: (count > ITEMS) * 1.0 for name, count in {"device": 40, **mistakes}.items()}
    return Losses(ITEMS, by_fit, counts=True)


def test_three_sentences_head_the_summary_and_say_worse_as_plainly_as_better():
    run = losses(no_device=90, linear=100, background=41, digital=10, software=80)
    found = judged(Outcome(["The score."], {}), [run])
    assert found.summary == [
        "The sample's nonlinearity helps: it is better than no_device and linear.",
        "No gain from the sample's fine structure is shown, and so none from interference: one run "
        "cannot tell it from background (repeat the command with --seeds 10).",
        "The sample is worse than ordinary computing: it is worse than digital, though it is "
        "better than software.",
        "The score.",
    ]
    assert found.details["beats"] == ["no_device", "linear", "software"]
    assert found.details["loses_to"] == ["digital"]
    assert found.details["device_minus_control"]["digital"]["accuracy"] == -30 / 400


def test_yes_takes_a_win_over_every_control_of_the_question():
    (sentence,) = judged(Outcome([], {}), [losses(no_device=90, linear=40)] * 4).summary
    assert sentence.startswith("No gain from the sample's nonlinearity is shown")
    assert "better than no_device, but 4 seeds cannot tell it from linear" in sentence


def test_a_sample_cannot_beat_a_control_by_what_it_does_not_have():
    run = replace(losses(background=200), moot={"background": "it is smooth"})
    found = judged(Outcome([], {}), [run])
    assert found.summary == ["The sample has no fine structure to help: it is smooth."]
    assert not found.details["beats"]


@pytest.mark.parametrize(
    ("impostor", "kind", "mode"),
    [
        ("dead", "speech", "resampled"),
        ("linear", "series", "resampled"),
        ("classical", "table", "every"),
        ("sines", "series", "every"),
        ("shuffled", "table", "resampled"),
    ],
)
def test_an_impostor_gets_no_claim_that_it_does_not_deserve(impostor, kind, mode):
    assert not any(impostors.undeserved(impostor, kind, mode, seed=0).values())


def test_the_verdict_sees_what_is_there():
    task = impostors.series(1)
    wire, smooth = (
        impostors.verdict(task, impostors.sample(name, 0), 0) for name in ("wire", "classical")
    )
    for found in (wire, smooth):
        assert found["verdict"]["nonlinearity"].startswith("The sample's nonlinearity helps")
    assert "classical" in smooth["verdict"]["fine structure"]
    assert "classical" not in wire["verdict"]["fine structure"]


def test_a_loss_to_a_linear_model_is_a_loss_to_ordinary_computing():
    found = judged(Outcome([], {}), [losses(linear=10, digital=90, software=90)]).details
    assert found["verdict"]["ordinary computing"].startswith("The sample is worse than ordinary")
