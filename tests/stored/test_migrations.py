"""What the archives do not hold."""

import numpy as np
import pytest

from mesoq.errors import InputError
from mesoq.procedures.migrations import migrated_measure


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
