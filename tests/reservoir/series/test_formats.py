import io
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from mesoq.errors import InputError
from mesoq.reservoir.series import TableFormat, load_series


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
        (np.full(3, np.nan), "no column holds a measured quantity"),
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


def test_a_data_frame_brings_its_index_and_its_gaps():
    hours = pd.date_range("2025-03-30", periods=6, freq="h", tz="Europe/Berlin")
    frame = pd.DataFrame({"T": [4, 2, None, 9, 1, 3], "p": range(6)}, hours)
    series = load_series(frame[::-1], ["T", "p"])
    assert series.values.tolist() == [[4, 0], [2, 1], [9, 3], [1, 4], [3, 5]]
    assert (series.starts, series.step_seconds, series.columns) == ((0, 2), 3600, ("T", "p"))
    assert load_series(frame["p"]).values.tolist() == list(range(6))


def test_a_workbook_reads_as_its_text_would(tmp_path):
    days = pd.date_range("2025-02-03", periods=12).delete(5)
    frame = pd.DataFrame({"Date": days, "T (K)": np.arange(11) ** 2 / 3})
    with pd.ExcelWriter(path := tmp_path / "log.xlsx") as book:
        pd.DataFrame(["by the day"]).to_excel(book, sheet_name="About")
        frame.to_excel(book, sheet_name=" Log", index=False, startrow=2, startcol=1)
        book.sheets[" Log"]["A1"] = "Cooldown 7"
    assert len(load_series(path, format=TableFormat(sheet="log")).values) == 11
    series = load_series(path)
    np.testing.assert_allclose(series.values, frame["T (K)"], rtol=1e-14)
    assert (series.quantity, series.starts) == ("T (K)", (0, 5)) and "line 9" in series.gaps[0]
    with pytest.raises(InputError, match="choose a sheet with --sheet: 'About', ' Log'"):
        load_series(path, format=TableFormat(sheet="Other"))
    (tmp_path / "text.xls").write_text("t\tx\n0\t4\n1\t2\n")
    assert load_series(tmp_path / "text.xls").values.tolist() == [4, 2]


@pytest.mark.parametrize("x_columns", ["No", "One"])
def test_labview_segments_join_up_by_their_times(tmp_path, x_columns):
    lines = ["LabVIEW Measurement\t", "Separator\tTab", "Decimal_Separator\t,"]
    lines += [f"X_Columns\t{x_columns}", "***End_of_Header***\t"]
    for start in (0, 3, 10):
        lines += ["\t", "Channels\t2\t\t", f"X0\t{start},0\t{start},0\t", "Delta_X\t1,0\t1,0\t"]
        lines += ["***End_of_Header***\t\t\t", "X_Value\tProbe\tDrive\tComment"]
        lines += [f"{t if x_columns == 'One' else ''}\t{t},5\t2" for t in range(start, start + 3)]
    (path := tmp_path / "log.lvm").write_text("\n".join(lines), newline="\r\n")
    series = load_series(path, 1)
    assert series.values.tolist() == [t + 0.5 for t in (0, 1, 2, 3, 4, 5, 10, 11, 12)]
    assert (series.quantity, series.starts) == ("Probe", (0, 6))
    assert list(tmp_path.iterdir()) == [path]


def test_arff_names_come_from_its_attributes(tmp_path):
    head = (
        "% Collected in spring, summer, and autumn\n\n@RELATION toy\n@attribute 'leaf width' real"
    )
    text = f"{head}\n@attribute class {{up,down}}\n@data\n1.5,up\n?,down\n0.25,down\n7,up\n"
    (path := tmp_path / "toy.arff").write_text(text, encoding="utf-8-sig", newline="\r\n")
    series = load_series(path)
    assert (series.values.tolist(), series.quantity) == ([1.5, 0.25, 7], "leaf width")
    with pytest.raises(InputError, match="class holds text such as 'up'"):
        load_series(path, "class")
    path.write_text(text.replace("{up,down}", "string"))
    with pytest.raises(InputError, match=r"cannot be read as ARFF: String.*save it as CSV"):
        load_series(path)


@pytest.mark.parametrize(
    ("name", "start", "format"),
    [
        ("two.txt", b"IGOR\nWAVES/D\tcond\nBEGIN\n\t0.1\n\t0.5\nEND\n", "Igor"),
        ("run.h5", b"\x89HDF\r\n\x1a\n\0\0", "HDF5"),
        ("run.mat", b"MATLAB 5.0 MAT-file\0", "MATLAB"),
        ("run.parquet", b"PAR1\x15\0", "Parquet"),
        ("run.tdms", b"TDSm\x0e\0", "TDMS"),
        ("run.json", b"[\n1,\n2,\n5\n]", "JSON"),
        ("run.xls", b"<html><table><tr><td>1</td>", "XML"),
    ],
)
def test_a_format_that_is_not_read_is_refused_by_its_name(tmp_path, name, start, format):
    (tmp_path / name).write_bytes(start)
    with pytest.raises(InputError, match=f"does not read {format} files; export the table as CSV"):
        load_series(tmp_path / name)


def test_a_qcodes_database_is_read_and_left_as_it_was(tmp_path):
    from qcodes.dataset import Measurement, connect, new_experiment

    database = connect(tmp_path / "runs.db")
    measurement = Measurement(new_experiment("log", "wire", conn=database))
    measurement.register_custom_parameter("time", unit="s")
    for name in ("current", "kelvin"):
        measurement.register_custom_parameter(name, setpoints=["time"])
    for run in (1, 2):
        with measurement.run() as saver:
            for t in (0, 1, 2, 5, 6):
                saver.add_result(("time", t), ("current", run * t * t), ("kelvin", 4))
    database.close()
    before = (path := (tmp_path / "runs.db").rename(tmp_path / "run #1.db")).read_bytes()
    series = load_series(path, format=TableFormat(run_id=2))
    assert (series.values.tolist(), series.starts) == ([0, 2, 8, 50, 72], (0, 3))
    with pytest.raises(InputError, match=r"choose a run with --run-id: 2 \('results'\), 1"):
        load_series(path)
    assert path.read_bytes() == before
