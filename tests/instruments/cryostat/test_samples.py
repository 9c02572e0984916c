"""The further channels of the virtual cryostat, and its dot, as a rack reads them."""

import numpy as np
import pytest

from mesoq.batches import InOrder
from mesoq.errors import InputError
from mesoq.instruments import open_conductor
from mesoq.instruments.cryostat import VirtualCryostat
from mesoq.instruments.readings import Readings
from mesoq.simulators import Wire
from mesoq.simulators.dot import Dot
from tests.instruments.rig import patterns


def read(lab, volts):
    with open_conductor(lab.station) as conductor:
        return Readings.joined(list(conductor.stream(volts, how=InOrder())))


@pytest.mark.parametrize("rack", ["qdac2", "gs200"])
def test_each_drain_has_a_lockin_with_noise_of_its_own(rig, rack):
    volts = patterns(12, reach=0.03)
    readings = read(rig(rack=rack, drains=3), volts)
    shares = np.column_stack([readings.raw[f"terminal{n}"] for n in (1, 2, 3)])
    errors = shares - Wire(gates=2, terminals=3).terminal_conductances(volts)
    assert 0.001 < errors.std() < 0.006
    assert shares.sum(axis=1) == pytest.approx(readings.conductance, abs=0.02)


def test_the_dot_is_the_simulators_and_never_rests(rig):
    lab = rig(sample="dot", gates=2, noise=0.002, fluctuator_V=0.0002, fluctuator_readings=1)
    volts = patterns(12, reach=0.02) - 0.05
    readings, expected = read(lab, volts), Dot(gates=2).signals(volts)
    assert readings.conductance == pytest.approx(expected[:, 0], abs=0.02)
    assert readings.raw["hall"] == pytest.approx(expected[:, 1], abs=2e-8)
    assert lab.sample.slow_noise.switches > 0
    assert "range_V: [-1, 0]" in lab.station.read_text()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"sample": "dot", "drains": 2}, "are for the wire"),
        ({"coupling": 0.1}, "are for the dot"),
        ({"sample": "dot", "fluctuator_gate": 9}, "no gate 9 among 8"),
    ],
)
def test_an_option_that_the_sample_lacks_is_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        VirtualCryostat(**options)
