import csv
import gzip
import io
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mesoq.errors import InputError
from mesoq.reservoir.series import load_series, text


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")

    def call(content, column=None, name="series.csv"):
        path = folder / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_series(path, column).values.tolist()

    return call


SPELLINGS = [
    ("%Y-%m-%d %H:%M:%S", "h"),
    ("%Y-%m-%dT%H:%M:%SZ", "10min"),
    ("%Y-%m-%dT%H:%M:%S.%f+01:00", "250ms"),
    ("%d.%m.%Y %H:%M", "6h"),
    ("%d/%m/%Y", "D"),
    ("%m/%d/%Y", "D"),
    ("%m/%d/%y %I:%M %p", "5h"),
    ("%d.%m.%y", "7D"),
    ("%d/%m/%Y", "MS"),
    ("%Y/%m/%d", "ME"),
    ("%d %b %Y", "D"),
    ("%B %d, %Y", "D"),
    ("%a, %d %b %Y %H:%M:%S GMT", "h"),
    ("%b-%y", "MS"),
    ("%b %Y", "QS"),
    ("%Y-%m", "MS"),
    ("%Y%m%d", "D"),
    ("%Y%m%d%H%M", "6h"),
    ("%Y-%m-%d_%H-%M-%S", "h"),
    ("%Y-%m-%d %H:%M CET", "h"),
    ("%m.%Y", "MS"),
    ("%YM%m", "MS"),
    ("%Y", "YS"),
    ("%H:%M:%S", "s"),
]


@st.composite
def files(draw, spelling=None):
    """Rows of fields, the values in them, and a function that saves rows as a user might."""
    values = draw(st.lists(st.floats(-1e6, 1e6), min_size=8, max_size=40))
    values[1] = 0.0625  # whatever else is drawn, one value proves the decimal mark
    form, step = spelling or draw(st.sampled_from(SPELLINGS))
    dates = pd.date_range("2016-02-25", periods=len(values), freq=step).strftime(form)
    delimiter, mark = draw(st.sampled_from([",.", ",,", ";.", ";,", "\t.", "\t,", "|."]))
    pad = draw(st.sampled_from(["", "  "]))
    above = draw(st.sampled_from([[], [["Run 7"], []], [["Rate", "10"], ["# cold"]]]))
    header = draw(
        st.sampled_from([[["Date", "Höhe (m)"]], *([] if above[:1] == [["Rate", "10"]] else [[]])])
    )
    encoding = draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
    style = {
        "lineterminator": draw(st.sampled_from(["\n", "\r\n", "\r"])),
        "quoting": draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])),
    }
    blank_at, blank = draw(st.integers(0, 8)), draw(st.sampled_from([[], ["", ""]]))

    def save(rows):
        rows = above + header + rows[:blank_at] + [blank] + rows[blank_at:]
        saved = io.StringIO()
        padded = ([pad + field + pad for field in row] for row in rows)
        csv.writer(saved, delimiter=delimiter, **style).writerows(padded)
        return saved.getvalue().encode(encoding)

    return (
        [[d, repr(v).replace(".", mark)] for d, v in zip(dates, values, strict=True)],
        values,
        save,
    )


@settings(max_examples=120)
@given(files(), st.booleans())
def test_any_dialect_gives_the_clean_result(read, file, newest_first):
    rows, values, save = file
    assert read(save(rows[::-1] if newest_first else rows)) == values


@pytest.mark.parametrize("spelling", SPELLINGS, ids=str)
@settings(max_examples=3)
@given(st.data())
def test_a_missing_step_is_placed(read, spelling, data):
    rows, _, save = data.draw(files(spelling))
    at = data.draw(st.integers(2, len(rows) - 2))
    with pytest.raises(InputError, match="step is missing between") as refusal:
        read(save(rows[:at] + rows[at + 1 :]))
    assert f"{rows[at - 1][0]} and {rows[at + 1][0]}" in str(refusal.value)


@given(files(), st.sampled_from(["", "NaN", "n/a", "#DIV/0!", "inf", "oops"]), st.data())
def test_a_missing_value_is_never_skipped(read, file, gap, data):
    rows, _, save = file
    rows[data.draw(st.sampled_from([0, 4, -1]))][1] = gap
    with pytest.raises(InputError, match=r"line \d+: the value of .* is (missing|not a number)"):
        read(save(rows))


@settings(max_examples=300)
@given(st.one_of(st.binary(max_size=60), st.text('0123456789,,;\t\n\n\n ."-:/ea#', max_size=60)))
def test_any_bytes_give_a_series_or_a_message(read, content):
    with suppress(InputError):
        values = read(content)
        assert values and np.isfinite(values).all()


@pytest.mark.parametrize(
    ("content", "column", "values"),
    [
        ("x\n\n1.5\n# pause\n-2\n3e2\n\n\n", None, [1.5, -2, 300]),
        ("1.5\r\r\n-2\r\r\n3e2\r\r\n", None, [1.5, -2, 300]),
        ("a,b\n5,1\n\n3,2\n4,7\n", "b", [1, 2, 7]),
        ("t,x\n0,1\n,\n1,2\n2,7\n", None, [1, 2, 7]),
        ('t,x,note\n0,4,"on two\nlines"\n1,2,ok\n2,9,ok\n', None, [4, 2, 9]),
        ("Gate (V),G\n0,4\n-0.1,2\n-0.2,9\n", "G", [4, 2, 9]),
        ("T (K),R\n300,4\n200,2\n150,9\n", "R", [4, 2, 9]),
        ("Cooldown\nRate: 0.5\nRun 7\n4\n5\n9\n", None, [4, 5, 9]),
        ("Cooldown\nRate: 0.5\n4\n5\n9\n", None, [4, 5, 9]),
        ("T (K)\n4\n5\n9\n", None, [4, 5, 9]),
        ("Index,x\n2,9\n1,2\n0,4\n", None, [4, 2, 9]),
        ("# Time (s)  T (K)  R [k Ohm]\n0  4  7\n1  2  1\n2  9  3\n", "R", [7, 1, 3]),
        ("Time,x\n23:59:00,4\n00:00:01,2\n00:00:59,9\n", None, [4, 2, 9]),
        ("Time,x\n01:00,1\n00:00,9\n23:00,2\n22:00,4\n", None, [4, 2, 9, 1]),
        ("Time,x\n11:00 PM,4\n12:00 AM,2\n1:00 AM,9\n", None, [4, 2, 9]),
        ("Elapsed,x\n0:00:00,4\n50:00:00,2\n100:00:00,9\n", None, [4, 2, 9]),
        ("t,x\n0 days 12:00:00,4\n1 days 00:00:00,2\n1 days 12:00:00,9\n", None, [4, 2, 9]),
        ("At,On,x\n18:00,2020-02-01,4\n08:00,2020-02-02,2\n22:00,2020-02-02,9\n", None, [4, 2, 9]),
        ("volts\n1,5\n1,25\n-3,75\n", None, [1.5, 1.25, -3.75]),
        ("1,05\n7,5\n2,5\n", None, [1.05, 7.5, 2.5]),
        ("0,86\n1,141\n2,95\n", None, [86, 141, 95]),
        ("# t x\n0.0   4\n0.5\t 2\n1.0   9\n", "x", [4, 2, 9]),
        (",0\n0,4.5\n1,2\n2,9\n", None, [4.5, 2, 9]),
        ("t;x\ns;mV\n0;1.234,5\n1;7\n2;\u22122,5\n", "X", [1234.5, 7, -2.5]),
        ('t,x\n0,"1,234.5"\n1,"2,000"\n2,7\n', None, [1234.5, 2000, 7]),
        ("t;x\n0;5,827\n1;2,009\n", None, [5.827, 2.009]),
        ("id,when,x,note\n7,2020-01-01,3,a b\n7,2020-01-02,5,\n", None, [3, 5]),
        (
            "Day;Clock;x\n01.02.2020;23:00;1\n02.02.2020;00:00;5\n02.02.2020;01:00;2\n",
            None,
            [1, 5, 2],
        ),
        ("year,month,x\n1999,11,4\n1999,12,2\n2000,1,9\n", None, [4, 2, 9]),
        ("Month,x\nNov-68,4\nDec-68,2\nJan-69,9\n", None, [4, 2, 9]),
        ("time,4142,4143\n0,1,5\n1,2,3\n2,7,4\n", "4143", [5, 3, 4]),
        ("a,b,\n5,1,\n3,2,\nSource: a logger\n", "1", [1, 2]),
        ("t (s),T (K)\n0,4.2\n1,3.1\n2,2.0\n", None, [4.2, 3.1, 2.0]),
        ("t,x\n2,9\n0,4\n1,2\n", None, [4, 2, 9]),
        ("Time (s),Gate (V)\n0,4\n1.1,2\n1.95,9\n3.02,1\n", "gate", [4, 2, 9, 1]),
    ],
)
def test_layouts(read, content, column, values):
    assert read(content, column) == values


@pytest.mark.parametrize(
    ("content", "column", "cause"),
    [
        ("3,14\n2,71\n9,81\n", None, "line 1: '3,14' may be one number with a decimal comma"),
        ("t\tx\n0\t1,234\n1\t987\n", None, "line 2: the mark in '1,234'"),
        ("a,b\n5,1\n3,2\n4,7\n", None, r"choose a column with --column: 0 \('a'\), 1 \('b'\)"),
        ("date,T,p\n2020-01,4,1\n2020-02,2.5,7\n2020-03,9,2\n", None, r"1 \('T'\), 2 \('p'\)"),
        ("date,x\nH29 1,4\nH29 2,1\nH29 4,7\n", None, "line 2: 'H29 1' is not a time"),
        ("a,b\n5,1\n3,2\n", "c", "no column 'c'"),
        ("a,a\n5,1\n3,2\n", "a", "fits several columns"),
        ("t,x\n0,1\n1,2\n1,3\n2,4\n", None, "line 4: the time 1 is repeated from line 3"),
        ("t,x\n0,1\n1,2,5\n2,3\n3,4\n", None, "line 3 has 3 fields"),
        ("t,x\n0,1\nsecond run\n1,2\n2,5\n", None, "line 3: 'second run' interrupts"),
        ("t,x\nsoon 0,1\n1,2\n2,5\n3,1\n", None, "line 2: 'soon 0' is not a time"),
        ("time,x\n0,\n1,\n2,\n", None, "no column holds a measured quantity"),
        ('x\n1\n""\n2\n', None, "line 3: the value of x is missing"),
        ("x\n1\n2\n\n3\n", None, "line 4 is empty, and no time column shows"),
        ("1\r\r\n2\r\r\n\r\r\n3\r\r\n", None, "line 4 is empty"),
        ("a;b\n5;1\n;\n3;2\n4;7\n", "b", "line 3 is empty"),
        ("Time,x\n23:58,4\n23:59,2\n00:01,9\n00:02,1\n", None, "between 23:59 and 00:01"),
        ("x\n1.5\n+9.90000000E+37\n2\n", None, "line 3: .* mark for an overload"),
        ("1.5,2.5,0.5,7\n", None, "in one row"),
        ("t,x\n2020-01-01,4 K\n2020-01-02,3 K\n", None, "line 3 is '2020-01-02,3 K'"),
        ("x\nabout 1.5\n2.5\n3.5\n", None, "line 2: the value of x is not a number"),
        ("nan\n1\n2\n", None, "line 1: the value of column 0 is missing"),
        ("1\n2\noops\n4\n5\n", None, "line 3: the value of column 0 is not a number"),
        ("", None, "it is empty"),
        ("a,b\n", None, "no numbers"),
        (b"PK\x03\x04\x14\x00\x00\x00", None, "save it as CSV"),
    ],
)
def test_refusals_name_the_cause(read, content, column, cause):
    with pytest.raises(InputError, match=cause):
        read(content, column)


@pytest.mark.parametrize("block", [7, 40, 10_000])
def test_plain_and_odd_blocks_join_up(read, monkeypatch, block):
    monkeypatch.setattr(text, "BLOCK", block)
    rows = [f"{t},{t * t}.5,ok" for t in range(30)]
    rows[9] = '9,81.5,"on\ntwo, lines"'
    rows[20:20] = ["", "# a, b, c", ",,"]
    assert read("\n".join(["t,x,note", *rows, "The end"])) == [t * t + 0.5 for t in range(30)]
    with pytest.raises(InputError, match="line 36: the value of x is missing"):
        read("\n".join(["t,x,note", *rows, "30,,ok"]))
    with pytest.raises(InputError, match="line 7: 'Pause' interrupts"):
        read("\n".join(["t,x,note", *rows[:5], "Pause", *rows[5:]]))


def test_limits_hold_for_compressed_files_too(read, monkeypatch):
    assert read(gzip.compress(b"1\n5\n"), name="small.csv.gz") == [1, 5]
    with pytest.raises(InputError, match="characters a line"):
        read(gzip.compress(b"1" * 3_000_000), name="line.csv.gz")
    with pytest.raises(InputError, match="cannot be read"):
        read(gzip.compress(b"1\n5\n" * 100)[:-9], name="cut.csv.gz")
    with pytest.raises(InputError, match="30,000 columns, and the limit is 20,000"):
        read("0.123," * 29_999 + "1\n")
    monkeypatch.setattr(text, "MAX_POINTS", 100)
    with pytest.raises(InputError, match="limit of 100"):
        read("1\n" * 101)


def test_public_series(data):
    path = data / "series/ETTh1.csv"
    wanted = np.loadtxt(path, delimiter=",", skiprows=1, usecols=7)
    for column in ("OT", "ot", 7):
        np.testing.assert_array_equal(load_series(path, column).values, wanted)
    airline = load_series(data / "series/airline-passengers.csv")
    assert (len(airline.values), airline.values[-1], airline.quantity) == (144, 432, "Passengers")
    assert airline.times[-1] == np.datetime64("1960-12-01")
    assert (airline.step_seconds, load_series(path, "OT").step_seconds) == (
        pytest.approx(30.44 * 86400, 1e-3),
        3600,
    )
