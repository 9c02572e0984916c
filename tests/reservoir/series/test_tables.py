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
from mesoq.reservoir.series import TableFormat, load_series, text
from mesoq.reservoir.series.stretches import _NINES


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")

    def call(content, name="series.csv"):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return folder / name

    return call


@pytest.fixture(scope="module")
def load(saved):
    def call(content, column=None, name="series.csv", **flags):
        return load_series(saved(content, name), column, format=TableFormat(**flags))

    return call


@pytest.fixture(scope="module")
def read(load):
    """The values of a file that must have no gap."""

    def call(*arguments, **flags):
        series = load(*arguments, **flags)
        assert (series.starts, series.gaps) == ((0,), ())
        return series.values.tolist()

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
    values = [0.5 if abs(value) in _NINES else value for value in values]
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


@settings(max_examples=60)
@given(files(), st.booleans())
def test_any_dialect_gives_the_clean_result(read, file, newest_first):
    rows, values, save = file
    assert read(save(rows[::-1] if newest_first else rows)) == values


@pytest.mark.parametrize("spelling", SPELLINGS, ids=str)
@settings(max_examples=2)
@given(st.data())
def test_a_lost_tick_splits_the_series(load, spelling, data):
    rows, values, save = data.draw(files(spelling))
    at = data.draw(st.integers(2, len(rows) - 2))
    series = load(save(rows[:at] + rows[at + 1 :]))
    assert series.values.tolist() == values[:at] + values[at + 1 :] and series.starts == (0, at)
    assert f"from {rows[at - 1][0]} to {rows[at + 1][0]}" in series.notes[0]


@settings(max_examples=30)
@given(files(), st.sampled_from(["", "NaN", "n/a", "#DIV/0!", "inf", "oops"]), st.data())
def test_a_missing_value_is_named_and_never_made_up(load, file, gap, data):
    rows, values, save = file
    at = data.draw(st.sampled_from([0, 4, -1]))
    rows[at][1] = gap
    del values[at]
    series = load(save(rows))
    assert series.values.tolist() == values and series.starts == ((0, 4) if at == 4 else (0,))
    assert len(series.gaps) == 1 and series.gaps[0].endswith(f" is {gap or 'empty'}")


@settings(max_examples=200)
@given(st.one_of(st.binary(max_size=60), st.text('0123456789,,;\t\n\n\n ."-:/ea#', max_size=60)))
def test_any_bytes_give_a_series_or_a_message(load, content):
    with suppress(InputError):
        values = load(content).values
        assert len(values) and np.isfinite(values).all()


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
        ("year,month,x\n1999,November,4\n1999,December,2\n2000,January,9\n", None, [4, 2, 9]),
        ("year,month,x\n1999,11,4\n1999,12,2\n2000,1,9\n", None, [4, 2, 9]),
        ("Month,x\nNov-68,4\nDec-68,2\nJan-69,9\n", None, [4, 2, 9]),
        ("Country,2019,Total\nA,1,5\nB,2,3\nC,7,4\n", "Total", [5, 3, 4]),
        ("time,4142,4143\n0,1,5\n1,2,3\n2,7,4\n", "4143", [5, 3, 4]),
        ("a,b,\n5,1,\n3,2,\nSource: a logger\n", "1", [1, 2]),
        ("t (s),T (K)\n0,4.2\n1,3.1\n2,2.0\n", None, [4.2, 3.1, 2.0]),
        ("t,x\n2,9\n0,4\n1,2\n", None, [4, 2, 9]),
        ("T,R\n300,4\n200,2\n100,9\n", "R", [4, 2, 9]),
        ('# bias_set\tmeter_i\n# "Bias"\t"Current"\n# 3\n0\t4\n1\t2\n2\t9\n', "meter_i", [4, 2, 9]),
        (
            "[Data]\nNote,Time Stamp (sec),T (K),Spare (),More\n,10,4,\n,22,2,\n,34,9,\n",
            "T",
            [4, 2, 9],
        ),
        (
            "TOA5,site,CR1000\nTIMESTAMP,RECORD,Tair\nTS,RN,Deg C\n,,Avg\n0,7,4\n1,8,2\n",
            "Tair",
            [4, 2],
        ),
        ("t,a,b\n0,4,\n1,,7\n2,2,\n3,,8\n4,9,\n", "a", [4, 2, 9]),
        ("x\n950\n999\n1010\n", None, [950, 999, 1010]),
        ("x\n-997\n-998\n-999\n-1000\n", None, [-997, -998, -999, -1000]),
        ("t,a,b\n0,4,1\n1,2,5\n2,9,3\n", "b, a", [[1, 4], [5, 2], [3, 9]]),
        ('t,"R, sample",b\n0,4,1\n1,2,5\n2,9,3\n', "R, sample", [4, 2, 9]),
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
        ("t,x\n0,1\n1,2\n1,3\n2,4\n", None, "line 4: '1' is a repeated time"),
        ("t,x\n0,1\n1,2,5\n2,3\n3,4\n", None, "line 3 has 3 fields"),
        ("t,x\nsoon 0,1\n1,2\n2,5\n3,1\n", None, "line 2: 'soon 0' is not a time"),
        ("time,x\n0,\n1,\n2,\n", None, "no column holds a measured quantity"),
        ("1.5,2.5,0.5,7\n", None, "in one row"),
        ("t,x\n2020-01-01,4 K\n2020-01-02,3 K\n", None, "as plain numbers"),
        ("x\n1.5\n2.5 K\n3.5\n4\n", None, "line 3: the text '2.5 K' in x is not a number"),
        ("Month,x\n1-11,4\n1-12,2\n2-01,9\n", None, "'1-11' is not a time; .* --time none"),
        ('t,x,note\n0,1,"5 inch\n1,2,ok\n2,5,ok\n', "x", "line 2: a quote is never closed"),
        ("a,b\n5,1\n3,2\n", "a,0", "a is given twice"),
        ("a,b\n5,on\n3,off\n", "b", "b holds text such as 'on'"),
        ("", None, "it is empty"),
        ("a,b\n", None, "no numbers"),
        (b"PK\x03\x04\x14\x00\x00\x00", None, "save it as CSV"),
    ],
)
def test_refusals_name_the_cause(read, content, column, cause):
    with pytest.raises(InputError, match=cause):
        read(content, column)


@pytest.mark.parametrize(
    ("content", "values", "starts", "gap"),
    [
        ("t,x\n0,1\nsecond run\n1,2\n2,5\n", [1, 2, 5], (0, 1), "line 3, the remark 'second run'"),
        ("t,x\n0,1\n1,2\nfilled, then, on\n2,5\n3,1\n", [1, 2, 5, 1], (0, 2), "remark 'filled"),
        ("t,x\n0,1\n1,2\nt,x\n2,5\n3,1\n", [1, 2, 5, 1], (0, 2), "line 4, the remark 't'"),
        ('x\n1\n""\n2\n', [1, 2], (0, 1), "line 3, where x is empty"),
        ("x\n1\n2\n\n3\n", [1, 2, 3], (0, 2), "line 4, where x is empty"),
        ("1\r\r\n2\r\r\n\r\r\n3\r\r\n", [1, 2, 3], (0, 2), "line 4"),
        ("a;b\nx;1\n;\nx;2\nx;7\n", [1, 2, 7], (0, 1), "line 3, where b is empty"),
        ("Time,x\n23:58,4\n23:59,2\n00:01,9\n00:02,1\n", [4, 2, 9, 1], (0, 2), "23:59 to 00:01"),
        ("x\n1.5\n+9.90000000E+37\n2\n3\n", [1.5, 2, 3], (0, 1), "x is +9.90000000E+37"),
        ("x\n1.5\n1.000000E+38\n2\n3\n", [1.5, 2, 3], (0, 1), "x is 1.000000E+38"),
        ("x\n4\n5\n-999\n-999\n3\n", [4, 5, 3], (0, 2), "line 4, where x is -999 (2 rows)"),
        ("x\n4000\n5\n-999.0\n3\n", [4000, 5, 3], (0, 2), "x is -999.0"),
        ("x\n4\n5\n9999.9\n3\n", [4, 5, 3], (0, 2), "x is 9999.9"),
        ("x\nabout 1.5\n2.5\n3.5\n", [2.5, 3.5], (0,), "line 2, the remark 'about 1.5'"),
        ("nan\n1\n2\n", [1, 2], (0,), "line 1, where column 0 is nan"),
        ("1\n2\noops\n4\n5\n", [1, 2, 4, 5], (0, 2), "line 3, the remark 'oops'"),
        ("t,x\n0,1\n1,2\n2,7\n3,4.1e-", [1, 2, 7], (0,), "line 5, where x is 4.1e-"),
        (
            't,x,n\n0,1,"a\nb"\n# c\n1,2,\n2,,\n3,7,\n',
            [1, 2, 7],
            (0, 2),
            "line 6, where x is empty",
        ),
        (
            "ID;MESS_DATUM;x\n7;2025020322;4\n7;2025020323;2\n7;2025020400;9\n7;2025021401;1\n",
            [4, 2, 9, 1],
            (0, 3),
            "from 2025020400 to 2025021401",
        ),
    ],
)
def test_gaps_split_a_series(load, content, values, starts, gap):
    series = load(content)
    assert (series.values.tolist(), series.starts) == (values, starts)
    assert gap in series.gaps[0] and gap in series.notes[-1]


@pytest.mark.parametrize(
    ("above", "column", "name"),
    [
        ("Time,Field\ns,Tesla", None, "Field"),
        ("Time,Field\ns,T\n,chip 1", None, "Field"),
        ("Gate,Current\nmillivolt,nanoampere", None, "Current"),
        ("CH1,CH2,Start,Increment,\nVolt,Volt,-1e-3,5e-5", None, "CH2"),
        ('"TOA5","site","logger","1"\n"RECORD","V_a"\n"RN","millivolt"\n"","Smp"', None, "V_a"),
        ("Operator,Anna\nTime,Field", None, "Field"),
        ("Operator,Anna\nGate (V),Current (A)", None, "Current (A)"),
        ("Details,Values\nwidth,height", "height", "height"),
        ("Cooldown,\n,\nwidth,height", None, "height"),
    ],
)
def test_the_row_of_names_is_told_from_titles_and_units(load, above, column, name):
    series = load(f"{above}\n0,4.5\n1,2\n2,9\n", column)
    assert (series.quantity, series.values.tolist(), series.gaps) == (name, [4.5, 2, 9], ())


@pytest.mark.parametrize("day", ["2026-03-03,", ""])
def test_a_clock_gives_the_step_within_one_day_too(load, day):
    rows = "".join(f"{day}09:0{minute}:00,{minute**2}\n" for minute in range(5))
    assert load(f"{day and 'Date,'}Time,T\n{rows}").step_seconds == 60


def test_a_thermometer_that_was_not_read_is_not_at_zero_kelvin(load):
    log = "t,MC T(K),Heater (W)\n0,0,0\n1,0,0\n2,0.02,1\n3,0.03,0\n"
    assert load(log, "MC T").values.tolist() == [0.02, 0.03]
    assert len(load(log, "Heater").values) == len(load(log, "MC T", missing="none").values) == 4


def test_a_clock_that_starts_again_keeps_its_two_runs_apart(load):
    seconds = [*np.arange(12.0), *np.arange(12) + 0.37]
    series = load("t,x\n" + "".join(f"{t},{n}.5\n" for n, t in enumerate(seconds)))
    assert series.values.tolist() == [n + 0.5 for n in range(24)] and series.starts == (0, 12)


@pytest.mark.parametrize(
    ("content", "flags", "values"),
    [
        ("date,x\n2025-02-06,4\n2025-02-07,2\n2025-02-10,9\n", {"time": "none"}, [4, 2, 9]),
        ("Month,x\n1-11,4\n1-12,2\n2-01,9\n", {"time": "none"}, [4, 2, 9]),
        ("x,turn\n9,3\n4,1\n2,2\n", {"time": "turn"}, [4, 2, 9]),
        ("3,14\n2,71\n9,81\n", {"decimal": "comma"}, [3.14, 2.71, 9.81]),
        ("0,86\n1,141\n2,95\n", {"decimal": "point"}, [86, 141, 95]),
        ("t\tx\n0\t1,234\n1\t987\n", {"decimal": "point"}, [1234, 987]),
        ("t:x\n0:4\n1:2\n2:9\n", {"delimiter": ":"}, [4, 2, 9]),
        ("7\n8\n4142\n4\n2\n", {"header": 3}, [4, 2]),
        ("x\n4\n-999\n2\n", {"missing": "none"}, [4, -999, 2]),
    ],
)
def test_flags_overrule_the_guess(read, content, flags, values):
    assert read(content, **flags) == values


def test_own_marks_replace_the_usual_ones(load):
    series = load("x\n4\n-1.0\n-999\n2\n0 V\n3\n", missing="-1, 0 V")
    assert (series.values.tolist(), series.starts) == ([4, -999, 2, 3], (0, 1, 3))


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


@pytest.mark.parametrize("delimiter", [",", "\t", " "])
@pytest.mark.parametrize("further", ["", ",1"])
def test_a_log_that_ends_within_a_number_gives_no_false_value(load, delimiter, further):
    lines = [f"{n},{(4 + n % 7) * 1e-6:.4e}{further}".replace(",", delimiter) for n in range(60)]
    whole = load("\n".join(lines), 1).values
    assert len(whole) == 60
    for torn in ("4", "4.31", "4.3127e-0"):
        series = load("\n".join([*lines, f"60{delimiter}{torn}"]), 1)
        assert series.values.tolist() == whole.tolist()
        assert "line 61" in series.gaps[0]


@pytest.mark.parametrize(("column", "value"), [("T", 4), ("dI/dV", 7), ("I", 2)])
def test_a_name_without_its_unit_finds_its_own_column(read, column, value):
    content = "t (s),T (K),dI/dV (S),I [A],I/V (S)\n0,4,7,2,9\n1,4,7,2,9\n"
    assert read(content, column) == [value, value]


@pytest.mark.parametrize(
    ("name", "seconds"), [("Time (s)", 2), ("t_ms", 2e-3), ("time / min", 120), ("t", None)]
)
def test_a_time_in_numbers_gives_its_step_if_it_names_its_unit(load, name, seconds):
    series = load(f"Iteration,{name},x\n0,0,4\n1,2,7\n2,4,1\n3,6,3\n", "x")
    assert series.step_seconds == pytest.approx(seconds)
