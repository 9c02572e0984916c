import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mesoq.errors import InputError
from mesoq.reservoir.series import load_many, load_series

HEADER = [
    "GridID",
    "TimeInterval",
    "countrycode",
    "smsin",
    "smsout",
    "callin",
    "callout",
    "internet",
]
START, STEP = 1383260400000, 600_000


def rows(seed=0, steps=12):
    """Three cells, each with Italy in every interval and other countries now and then."""
    random = np.random.default_rng(seed)
    keys = [
        (cell, START + step * STEP, country)
        for cell in (1, 10, 4142)
        for step in range(steps)
        for country in (0, 39, 49)
        if country == 39 or random.random() < 0.5
    ]
    activity = np.where(random.random((len(keys), 5)) < 0.3, np.nan, random.random((len(keys), 5)))
    return pd.DataFrame([(*k, *a) for k, a in zip(keys, activity, strict=True)], columns=HEADER)


def publish(frame, path):
    frame.to_csv(path, sep="\t", header=False, index=False)
    return path


def summed(frame, cell, names):
    return frame[frame.GridID == cell].groupby("TimeInterval")[names].sum().sum(axis=1)


@given(
    st.integers(0, 99),
    st.sampled_from(["published", "headed", "spreadsheet", "compressed", "folder"]),
    st.sampled_from(
        [(None, HEADER[3:5]), ("calls", HEADER[5:7]), ("SMS in", ["smsin"]), (7, ["internet"])]
    ),
)
def test_each_layout_sums_over_countries(tmp_path_factory, seed, layout, activity):
    frame, path = rows(seed), tmp_path_factory.mktemp("milan")
    shuffled = frame.sample(frac=1, random_state=seed)
    if layout == "folder":
        for day, part in frame.groupby(frame.TimeInterval >= START + 5 * STEP):
            publish(part, path / f"sms-call-internet-mi-2013-11-0{day + 1}.txt")
        (path / "README.txt").write_text("Milan", encoding="utf-8")
    elif layout == "published":
        path = publish(frame, path / "day.txt")
    elif layout == "spreadsheet":
        shuffled.to_csv(
            path := path / "day.csv", sep=";", decimal=",", index=False, encoding="utf-8-sig"
        )
    else:
        shuffled.to_csv(
            path := path / ("day.csv" if layout == "headed" else "day.csv.gz"), index=False
        )
    found = load_many(path, activity[0], [4142, "1"])
    assert [series.cell for series in found] == ["4142", "1"]
    for series in found:
        np.testing.assert_allclose(series.values, summed(frame, int(series.cell), activity[1]))
        assert series.times[1] == np.datetime64("2013-10-31T23:10")


def test_an_interval_without_a_row_is_a_gap_unless_declared_silent(tmp_path):
    frame = rows()
    frame = frame[(frame.GridID != 10) | (frame.TimeInterval != START + 2 * STEP)]
    path = publish(frame, tmp_path / "day.txt")
    series = load_series(path, cell=10)
    assert series.starts == (0, 2) and "2013-10-31 23:20" in series.gaps[0]
    assert "sms:absent=0" in series.notes[1]
    unknown = publish(frame[frame.TimeInterval != START + 5 * STEP], tmp_path / "other.txt")
    assert load_series(unknown, "sms:absent=0", 10).starts == (0, 5)  # no cell has that interval
    series = load_series(path, "sms:absent=0", 10)
    assert series.values[2] == 0 and len(series.values) == 12 and "1 interval" in series.notes[0]


@pytest.mark.parametrize(
    ("change", "column", "cell", "cause"),
    [
        (None, None, None, "choose a cell with --cell, such as 1, 10, 4142"),
        (None, None, 7, "no cell 7, only 1, 10, 4142"),
        (None, None, "north", "a cell is a whole number"),
        (None, "fax", 1, "no column 'fax'; choose with --column from sms"),
        (lambda f: pd.concat([f, f[:1]]), None, 1, "cell 1 has two rows at 1383260400000"),
        (lambda f: f.assign(smsin="many"), "smsin", 1, "invalid value 'many'"),
    ],
)
def test_refusals(tmp_path, change, column, cell, cause):
    path = publish(change(rows()) if change else rows(), tmp_path / "day.txt")
    with pytest.raises(InputError, match=cause):
        load_series(path, column, cell)


def test_a_copied_day_does_not_count_twice(tmp_path):
    for name in ("mi-2013-11-01.txt", "mi-2013-11-01 (1).txt"):
        publish(rows(), tmp_path / name)
    with pytest.raises(InputError, match="would count twice"):
        load_series(tmp_path, cell=1)


def test_the_public_files(data):
    path = data / "milan/sms-call-internet-mi-2013-11-01.txt"
    frame = pd.read_csv(path, sep="\t", names=HEADER)
    np.testing.assert_allclose(load_series(path, cell=100).values, summed(frame, 100, HEADER[3:5]))
    path = data / "milan/headed_layout.csv"
    values = load_series(path, "internet:absent=0", 1005).values
    assert values.sum() == pytest.approx(summed(pd.read_csv(path), 1005, ["internet"]).sum())
    path = data / "milan/internet_10min_25cells_30days.csv.gz"
    assert [len(series.values) for series in load_many(path)] == [4320] * 25
    assert load_series(path, "4142").values[:2].tolist() == [107.03728, 91.707169]
