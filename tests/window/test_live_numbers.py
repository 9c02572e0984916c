import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mesoq.window import monitor
from mesoq.window.envelope import BINS, Envelope


@given(st.lists(st.integers(0, 9000), min_size=1, max_size=12))
def test_the_envelope_keeps_each_bins_extremes_however_the_values_arrive(sizes):
    values, envelope = np.random.default_rng(sizes).normal(size=sum(sizes)), Envelope()
    for chunk in np.split(values, np.cumsum(sizes)):
        envelope.extend(chunk)
    positions, drawn = envelope.points()
    bins = [values[i : i + envelope.stride] for i in range(0, len(values), envelope.stride)]
    wanted = values if envelope.stride == 1 else [f(part) for part in bins for f in (min, max)]
    np.testing.assert_array_equal(drawn, wanted)
    assert len(positions) == len(drawn) <= 2 * BINS


def test_a_value_that_is_not_finite_hides_no_neighbour():
    envelope = Envelope()
    envelope.extend(np.tile([np.nan, 1.0, -np.inf, 2.0], BINS))
    assert set(envelope.points()[1]) == {1.0, 2.0}


def test_the_time_left_ignores_what_a_resumed_run_replays(monkeypatch):
    stage, now = monitor.Stage("table", 1000), [0.0]
    monkeypatch.setattr(monitor.time, "monotonic", lambda: now[0])
    for _ in range(50):
        stage.advance(10)
    assert stage.seconds_left() is None
    for _ in range(10):
        now[0] += 2.0
        stage.advance(1)
    assert stage.seconds_left() == pytest.approx(980)
    assert str(stage) == "table: 510 of 1,000, 0:16:20 left"
