import io
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from mesoq.errors import InputError
from mesoq.reservoir.series import load_series


@given(
    arrays(
        st.sampled_from(["<f8", ">f4", "u1", "<i8"]),
        st.integers(2, 30),
        elements=st.integers(0, 99),
    ),
    st.sampled_from([(-1,), (-1, 1), (1, -1)]),
)
def test_any_real_vector(tmp_path_factory, values, shape):
    path = tmp_path_factory.mktemp("npy") / "x.npy"
    np.save(path, values.reshape(shape))
    assert load_series(path).values.tolist() == values.tolist()


def test_columns_by_position_and_name(tmp_path):
    t, x, y = np.arange(4) * 0.1, [4.0, 2, 9, 1], [3.0, 3, 1, 5]
    np.save(tmp_path / "pair.npy", np.c_[t, x])
    np.save(tmp_path / "wide.npy", np.c_[x, y])
    np.save(tmp_path / "record.npy", np.rec.fromarrays([x, y], names="x,y"))
    np.savez(tmp_path / "named.npz", signal=x, time=t, rate=10)
    assert load_series(tmp_path / "pair.npy").values.tolist() == x
    assert load_series(tmp_path / "wide.npy", 1).values.tolist() == y
    assert load_series(tmp_path / "record.npy", "y").values.tolist() == y
    named = load_series(tmp_path / "named.npz")
    assert (named.values.tolist(), named.times.tolist()) == (x, t.tolist())


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.array([1, np.nan, 2]), "row 1: the value of column 0 is missing"),
        (np.array([1j, 2]), "needs real numbers"),
        (np.array([{}, 1], dtype=object), "Python objects"),
        (np.zeros((2, 2, 2)), r"got \(2, 2, 2\)"),
        (np.zeros(0), r"got \(0,\)"),
        (np.zeros(5_000_001, "u1"), "the limit is 5,000,000"),
        (np.array([[5, 1], [3, 2], [4, 9]]), "choose a column"),
    ],
)
def test_refusals(tmp_path, array, cause):
    np.save(tmp_path / "x.npy", array)
    with pytest.raises(InputError, match=cause):
        load_series(tmp_path / "x.npy")


@given(st.sampled_from([np.save, np.savez_compressed]), st.integers(0, 200), st.binary(max_size=4))
def test_damage_gives_a_series_or_a_message(tmp_path_factory, save, at, junk):
    saved = io.BytesIO()
    save(saved, np.arange(9.0))
    path = tmp_path_factory.mktemp("npy") / "x.npy"
    path.write_bytes(saved.getvalue()[:at] + junk + saved.getvalue()[at + 2 :])
    with suppress(InputError):
        assert np.isfinite(load_series(path).values).all()
