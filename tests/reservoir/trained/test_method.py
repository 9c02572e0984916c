from dataclasses import replace

import numpy as np
import pytest

from mesoq.errors import FaultError, InputError
from mesoq.reservoir.device.calibrated import CalibratedDevice
from mesoq.reservoir.device.patterns import PatternChoice
from mesoq.reservoir.readout.ridge import Split
from mesoq.reservoir.task import Settings, Task
from mesoq.reservoir.trained.method import TrainedMasks
from tests.reservoir.devices import dead, live, raster

TWO_GATES = PatternChoice("trained", max_patterns=1600)
RNG = np.random.default_rng(0)
ROWS = RNG.uniform(-1, 1, (500, 2))
SPLITS = [Split(np.arange(300, 500), [np.arange(60)])]
PRODUCT = Task(ROWS * [1, 1e4] + 7, 50 * ROWS.prod(axis=1, keepdims=True), SPLITS)
SIGNS = (ROWS.prod(axis=1) > 0).astype(int)
_SORTED = np.r_[:300, 300 + np.argsort(SIGNS[300:])]
QUADRANTS = Task(ROWS[_SORTED], SIGNS[_SORTED], SPLITS)


class Sample:
    """A wire that keeps its batches, and whose gates shift at the start of some of them."""

    def __init__(self, jumps=lambda stage: False, probe=None):
        self.inner, self.jumps, self.shift, self.batches = probe or live(), jumps, 0.0, {}
        self.probe = replace(self.inner, measure=self.measure, short_path=raster)

    def measure(self, stage, volts, how=None):
        assert stage not in self.batches
        self.shift += 0.02 * self.jumps(stage)
        self.batches[stage] = volts
        return self.inner.measure(stage, volts + self.shift)

    def fit(self, task, names=("device",), folder=None, readings=16, choice=TWO_GATES):
        device = CalibratedDevice.prepare(self.probe, choice)
        self.responders = {name: device.responder(name) for name in names}
        settings = Settings(choice, self.probe.gates, readings=readings, folder=folder)
        return TrainedMasks(settings).fit(task, self.responders)

    def tested(self):
        return [volts for stage, volts in self.batches.items() if stage.startswith("test")]


def nrmse(fit):
    truth = PRODUCT.targets[PRODUCT.tested]
    return np.sqrt(np.mean((fit.test - truth) ** 2)) / truth.std()


def test_the_score_comes_from_applied_readings_and_needs_the_device():
    sample = Sample()
    fits = sample.fit(PRODUCT, ("device", "no_device"))
    assert nrmse(fits["device"]) < 0.06
    assert nrmse(fits["no_device"]) > 0.9
    own, network = fits["device"].traces, fits["device"].model.network
    assert sum(map(len, sample.tested())) == own["readings"].size == 200 * 16
    assert fits["device"].test == pytest.approx(network.outputs(own["readings"]))
    assert (own["readings"] - own["expected"]).std() == pytest.approx(0.002, rel=0.3)
    errors = [np.std(answers - fits["device"].test) for answers in own["budget_answers"]]
    assert (own["budgets"], errors) == ([4, 8, 16], sorted(errors, reverse=True))
    rehearsed = fits["device"].model.predict(
        PRODUCT.inputs[PRODUCT.tested], sample.responders["device"].stand_in()
    )
    assert 0 < np.std(rehearsed - fits["device"].test) < 0.06 * PRODUCT.targets.std()

    sample.shift = 0.02
    with pytest.raises(InputError, match="--recalibrate"):
        fits["device"].model.predict(PRODUCT.inputs[:2], sample.responders["device"])


def test_two_charge_jumps_cost_two_tables_and_no_accuracy():
    sample = Sample(lambda stage: stage.endswith(("block 2", "block 4, table 2")))
    (fit,) = sample.fit(PRODUCT).values()
    assert [change["readings_discarded"] for change in fit.details["sample_changes"]] == [1024, 128]
    assert nrmse(fit) < 0.06
    new = fit.model.predict(PRODUCT.inputs[:20], sample.responders["device"])
    assert new == pytest.approx(PRODUCT.targets[:20], abs=3)


def test_a_restless_sample_gives_no_score_until_it_rests(tmp_path, hasty):
    with pytest.raises(FaultError, match="does not hold still"):
        Sample(lambda stage: "block" in stage).fit(QUADRANTS, folder=tmp_path)
    resumed = Sample(lambda stage: "block" in stage and "table 5" not in stage)
    assert len(resumed.fit(QUADRANTS, folder=tmp_path)["device"].details["sample_changes"]) == 4


def test_a_resumed_run_asks_for_the_same_patterns_however_training_comes_out(tmp_path, hasty):
    first, second = Sample(), Sample()
    first.fit(QUADRANTS, folder=tmp_path)
    second.fit(replace(QUADRANTS, unused=np.array([100])), folder=tmp_path)
    assert np.array_equal(np.vstack(first.tested()), np.vstack(second.tested()))
    (tmp_path / "masks/table1-split1.npz").write_bytes(b"PK\x03\x04 torn")
    with pytest.raises(InputError, match=r"split1\.npz is damaged"):
        Sample().fit(QUADRANTS, folder=tmp_path)


def test_test_labels_reach_neither_the_masks_nor_the_order(hasty):
    first, second = Sample(), Sample()
    first.fit(QUADRANTS)
    second.fit(replace(QUADRANTS, targets=np.r_[SIGNS[:300], 1 - SIGNS[300:]]))
    assert np.array_equal(np.vstack(first.tested()), np.vstack(second.tested()))


@pytest.mark.parametrize("drift", ["linear", "walk"])
def test_a_dead_device_scores_at_chance_although_the_items_come_sorted(drift, hasty):
    (fit,) = Sample(probe=dead(0, drift)).fit(QUADRANTS).values()
    assert len(set(fit.test)) == 1


def test_shuffled_labels_score_at_chance_and_true_ones_do_not():
    shuffled = replace(QUADRANTS, targets=np.random.default_rng(1).permutation(SIGNS))
    for task, low, high in ((QUADRANTS, 0.92, 1), (shuffled, 0.38, 0.62)):
        (fit,) = Sample().fit(task).values()
        assert low <= np.mean(fit.test == task.targets[task.tested]) <= high


@pytest.mark.parametrize("readings", [0, 1025])
def test_a_budget_out_of_bounds_is_refused(readings):
    with pytest.raises(InputError, match="--readings must be from 1 to 1,024"):
        TrainedMasks(Settings(TWO_GATES, 4, readings=readings)).demand(PRODUCT)
