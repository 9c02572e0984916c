"""The three sentences, and a quick part of the panel of impostors."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from benchmarks import impostors
from mesoq.procedures.folder import read_result
from mesoq.procedures.outcome import Outcome
from mesoq.procedures.runner import run_procedure
from mesoq.procedures.transport.learn import Learn
from mesoq.procedures.verdict import judged
from mesoq.reservoir.comparison import Losses
from mesoq.reservoir.study import CONTROLS

ITEMS = np.arange(400)
WILD = dict.fromkeys(CONTROLS, 200)  # mistakes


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
    run = replace(losses(digital=5), moot={"digital": "it is smooth"})
    assert judged(Outcome([], {}), [run]).summary == [
        "The sample has no lead over ordinary computing: it is smooth, and it is worse than "
        "digital."
    ]


def test_a_smooth_sample_is_never_said_to_beat_a_computed_nonlinearity():
    """On this series its slow curve does better than the waves of digital."""
    found = impostors.verdict(impostors.series(20), impostors.sample("classical", 20), 20, "every")
    assert found["mean_loss"]["device"] < found["mean_loss"]["digital"] / 2
    assert "linear" in found["beats"] and "digital" not in found["beats"]


@pytest.mark.parametrize(
    ("impostor", "kind", "mode"),
    [
        ("dead", "speech", "resampled"),
        ("linear", "series", "resampled"),
        ("classical", "table", "every"),
        ("rippled bowl", "series", "resampled"),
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


def test_the_panel_knows_each_yes_and_nothing_else():
    for mistakes in (10, 40, 90):
        run = losses(**dict.fromkeys(CONTROLS, mistakes))
        found = [impostors.YES.match(line) for line in judged(Outcome([], {}), [run]).summary]
        assert [*map(bool, found)] == [mistakes == 90] * 3


def test_a_lead_that_the_smooth_part_has_too_is_none_over_ordinary_computing():
    found = judged(Outcome([], {}), [losses(background=41, digital=90, software=90)] * 3).details
    assert found["verdict"]["ordinary computing"] == (
        "No lead over ordinary computing is shown: it is better than digital and software, but 3 "
        "seeds cannot tell it from background."
    )


@pytest.mark.parametrize(
    "run", [replace(losses(**WILD), guess=0.1), losses(**WILD, persistence=39)]
)
def test_a_model_that_has_learnt_nothing_beats_no_control(run):
    found = judged(Outcome([], {}), [run])
    assert not found.details["beats"]
    assert [line.endswith("than a constant answer.") for line in found.summary] == [True] * 3


@pytest.mark.parametrize("classes", [False, True])
def test_unrelated_random_walks_get_no_claim(simulator, tmp_path, classes):
    walks = np.cumsum(np.random.default_rng(0).normal(size=(400, 5)), axis=0)
    table = pd.DataFrame(walks, columns=[*"abcdy"])
    if classes:  # nearly all test rows have the class that is rare in training
        table["y"] = (ITEMS > 315) | (ITEMS % 3 == 0)
    table.to_csv(data := tmp_path / "walks.csv", index=False)
    procedure = Learn(data=data, target="y", nodes=20, max_patterns=100, seeds=2)
    details = read_result(run_procedure(procedure, simulator, tmp_path / "run"))["details"]
    assert not details["beats"]
    assert details["verdict"]["fine structure"].endswith("no better than a constant answer.")


def test_a_loss_to_a_linear_model_is_a_loss_to_ordinary_computing():
    found = judged(Outcome([], {}), [losses(linear=10, digital=90, software=90)]).details
    assert found["verdict"]["ordinary computing"].startswith("The sample is worse than ordinary")
