import numpy as np
import pytest

from mesoq.reservoir.device.calibrated import CalibratedDevice
from mesoq.reservoir.device.patterns import Grid, PatternChoice
from mesoq.reservoir.device.tables import Lookup
from mesoq.reservoir.speech.encodings import Masked, Pixels, banded, black_pixels, clip_encoding
from mesoq.reservoir.speech.recognition import ClipMethod, looked_up
from mesoq.reservoir.speech.splits import make_splits
from mesoq.reservoir.task import Settings, Task
from tests.reservoir.devices import dead, demo_set, live


def accuracy(probe, **choices):
    clips, images, labels = demo_set()
    choice, task = (
        PatternChoice(**choices),
        Task(images, labels, make_splits(clips, "speakers", 0)[0]),
    )
    device = {"device": CalibratedDevice.prepare(probe, choice).responder()}
    fits = ClipMethod(Settings(choice, 4, 40)).fit(task, device)
    return np.mean(fits["device"].test == labels[task.tested])


@pytest.mark.parametrize("sampling", ["table", "every"])
@pytest.mark.parametrize("encoding", ["masked", "pixels"])
def test_a_dead_device_scores_at_chance_and_a_live_one_does_not(encoding, sampling):
    choices = {"encoding": encoding, "sampling": sampling}
    assert accuracy(live(), **choices) > 0.7
    for drift in (None, "linear"):
        assert max(accuracy(dead(seed, drift), **choices, seed=seed) for seed in range(6)) < 0.2


def test_a_fully_dephased_wire_scores_at_chance():
    assert accuracy(live(coherence_length=1e-3, members=16), max_patterns=256) < 0.2


def test_a_clips_features_do_not_depend_on_its_neighbours():
    images, encoding = demo_set()[1], clip_encoding(PatternChoice(), 4, 50)
    lookups = CalibratedDevice.prepare(live(noise=0.03), PatternChoice()).table.lookups(0)[:1]
    (together,), (alone,) = (
        looked_up(images, encoding, lookups, [[True] * len(images)]),
        looked_up(images[77:78], encoding, lookups, [[True]]),
    )
    assert np.array_equal(together[77], alone[0])


def test_pixels_switch_the_gates_in_the_order_of_a_run():
    image = demo_set()[1][0]
    for bits in (4, 5):
        offsets = PatternChoice("pixels", bits=bits, amplitude=0.1).offsets(*np.ones((3, 5)))
        volts = offsets[Pixels(bits).uses(image)]
        assert np.array_equal(volts[:, :bits].reshape(64, 40), 0.1 * black_pixels(image))


def test_masked_drives_are_the_masks_slid_along_the_bands():
    image, grid = demo_set()[1][5], Grid(61, 2)
    encoding = Masked.draw(grid, 7, np.random.default_rng(0))
    bands = np.pad(banded(image), [(0, 0), (6, 6)], mode="edge")
    drives = np.empty((2, 7, 24))
    for axis, node, step in np.ndindex(drives.shape):
        window = bands[encoding.lowest_bands[axis, node] :, step:][:7, :9]
        drives[axis, node, step] = np.sum(window * encoding.masks[axis, node])
    drives += encoding.centres[:, :, None]
    applied = grid.offsets(np.full(2, 5.0), np.ones(2))[encoding.uses(image)]
    assert abs(np.moveaxis(applied, 2, 0) - drives.clip(-5, 5)).max() <= 5 / 60
    (features,) = looked_up(image[None], encoding, [Lookup(np.ones(61**2))], [[True]])
    assert features[0] == pytest.approx(encoding.pooling.sum(axis=1))
