"""What the archives do not hold."""

import numpy as np
import pytest

from mesoq.errors import InputError
from mesoq.procedures.migrations import migrate_masks, migrated_measure


def test_a_round_that_an_older_method_applied_otherwise_is_measured_beside_it():
    def journal(stage, volts, how):
        if stage in ("every use, round 1", "table"):
            raise InputError("other patterns")
        return stage

    volts = np.zeros((1, 2))
    resumed = migrated_measure(journal, 2)
    assert resumed("every use, round 1", volts) == "every use, round 1, anew"
    assert resumed("every use, round 2", volts) == "every use, round 2"
    for measure, stage in (
        (resumed, "table"),
        (migrated_measure(journal, 3), "every use, round 1"),
    ):
        with pytest.raises(InputError):
            measure(stage, volts, None)


@pytest.mark.parametrize(("high_V", "kept"), [([1, 0], [0, 2]), ([1, 1], [0, 1, 2, 3])])
def test_masks_of_format_2_lose_their_second_axis_once_if_they_drive_one_gate(
    tmp_path, high_V, kept
):
    path = tmp_path / "masks" / "table1-split1.npz"
    path.parent.mkdir()
    surface = {"surface.low_V": [0, 0], "surface.high_V": high_V, "surface.values": np.eye(3)}
    np.savez(path, **surface, **{"masks.masks": [range(4)] * 3, "masks.centres": range(4)})
    for _ in range(2):
        migrate_masks(tmp_path)
        with np.load(path) as stored:
            assert stored["masks.masks"].tolist() == [kept] * 3
            assert stored["masks.centres"].tolist() == kept
