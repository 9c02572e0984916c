import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mesoq.errors import InputError
from mesoq.reservoir.series import TableFormat
from mesoq.reservoir.tabular.dataset import DataSet
from mesoq.reservoir.tabular.rows import Roles

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(2, 60)).round(3)
SITES = ["north", "south", "east"] * 20


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")

    def call(content, name="t.csv"):
        text = content if isinstance(content, str) else pd.DataFrame(content).to_csv(index=False)
        (folder / name).write_text(text, encoding="utf-8")
        return folder / name

    return call


@pytest.fixture(scope="module")
def read(saved):
    def call(content, name="t.csv", window=0, targets="y", **roles):
        roles = Roles(targets=targets, **roles)
        return DataSet.read(saved(content, name), TableFormat(), roles, "auto", window)

    return call


def steps(count=12, length=6, seed=0):
    names = np.repeat([f"run {n}" for n in range(count)], length)
    x = np.random.default_rng(seed).normal(size=count * length).round(3)
    y = np.repeat(np.arange(count) % 2, length)
    return pd.DataFrame({"run": names, "t": np.tile(range(length), count), "x": x, "y": y})


def test_rows_come_in_time_order_and_keep_their_place(read):
    data = read("time,x,z,y\n3,1,5,b\n2,2.5,3,a\n1,3,9,a\n0,4,1,b\n")
    assert data.examples.inputs.tolist() == [[4, 1], [3, 9], [2.5, 3], [1, 5]]
    assert (data.rows.places.tolist(), data.examples.ordered) == ([3, 2, 1, 0], True)


def test_a_panel_is_tested_on_its_latest_years(read):
    data = read({"firm": sorted(SITES), "year": [*range(2000, 2020)] * 3, "x": X, "y": Y})
    tested = data.split("auto", True, 0)[0].tested
    assert set(data.rows.places[tested] % 20) == {16, 17, 18, 19}


@pytest.mark.parametrize(
    ("name", "numbers", "is_input"),
    [
        ("Id", np.arange(60), False),
        ("", np.arange(60), False),
        ("specimen", RNG.permutation(60) + 1, False),
        ("specimen", RNG.permutation(66)[:60], False),
        ("patient_id", RNG.permutation(60) * 977, False),
        ("population", RNG.permutation(60) * 977, True),
        ("age", RNG.integers(20, 60, 60), True),
    ],
)
def test_row_numbers_are_no_input_and_no_time(read, name, numbers, is_input):
    table = {name: numbers, "x": X, "y": Y}
    data = read(table)
    assert (len(data.columns.names), data.examples.ordered) == (1 + is_input, False)
    assert is_input or "only numbers the rows" in data.notes()[0]
    assert len(read(table, inputs="0,x").columns.names) == 2


def test_each_category_is_an_input_and_a_slip_is_none(read):
    data = read({"site": ["North.", *SITES[1:]], "doors": ["2", "4", "more"] * 20, "y": Y})
    assert data.columns.categories == {"site": sorted(SITES[:3]), "doors": ["2", "4", "more"]}
    assert data.examples.inputs[:2].tolist() == [[0, 1, 0, 1, 0, 0], [0, 0, 1, 0, 1, 0]]
    genes = read({"gene": ["AA", "Aa", "aa"] * 20, "y": SITES})
    assert (len(genes.columns.input_names), genes.classes) == (3, sorted(SITES[:3]))


def test_a_few_rows_with_a_gap_are_left_out_and_many_are_kept(read):
    few = read({"x": X, "z": ["?", "?", *Y[2:]], "y": [*Y[:-1], ""]})
    assert few.notes() == [
        "3 of 60 rows were left out: z is missing in 2, first in line 2; "
        "y is missing in 1, first in line 61."
    ]
    many = read({"x": X, "rare": [1, 2, 9, *"?" * 57], "y": Y})
    assert many.examples.inputs[2:4, 1:].tolist() == [[9, 0], [2, 1]]
    assert "rare is missing in 57 of 60 rows" in many.notes()[0] and "--inputs" in many.notes()[0]


def test_an_older_run_reads_its_table_plainly(saved):
    table = {"Id": range(60), "code": RNG.permutation(60), "x": ["?"] * 20 + [*X[20:]], "y": Y}
    data = DataSet.read(saved(table), TableFormat(), Roles(targets="y"), "auto", 1, plainly=True)
    assert data.examples.ordered
    assert np.array_equal(data.examples.inputs, np.column_stack([table["code"], X])[20:])


def test_a_repeated_header_and_a_footer_are_no_rows(read):
    text = pd.DataFrame({"site": SITES, "x": X, "y": SITES}).to_csv(index=False)
    data = read(2 * text + "Source: a logger\n")
    assert (len(data.examples.inputs), len(data.classes)) == (120, 3)


@settings(max_examples=8, deadline=None)
@given(st.integers(0, 99))
def test_sequences_are_the_same_in_any_order_of_rows(read, seed):
    table = steps().drop(index=[5, 11, 10])
    clean, shuffled = (
        read(t, sequence="run") for t in (table, table.sample(frac=1, random_state=seed))
    )
    assert clean.examples.whole and clean.columns.names == ["x"]
    for ours, theirs in zip(clean.examples.items, shuffled.examples.items, strict=True):
        assert np.array_equal(ours, theirs)
    assert table.x[:5].tolist() in [item[:, 0].tolist() for item in shuffled.examples.items]


def test_no_window_spans_two_sequences_or_a_gap(read):
    table = steps(length=8).assign(y=lambda t: t.x**2).drop(index=3)
    table.loc[12, "x"] = np.nan
    data = read(table, sequence="run")
    assert (data.examples.whole, data.examples.window) == (False, 4)
    assert len(data.examples.starts) == 14


@pytest.mark.parametrize("split", ["folds", "holdout"])
@pytest.mark.parametrize(("role", "count"), [("groups", 2), ("groups", 12), ("sequence", 12)])
def test_a_group_is_on_one_side_of_each_split(read, split, role, count):
    table = steps(count, 20).assign(y=lambda t: t.x > 0).sample(frac=1, random_state=0)
    data = read(table, **{role: "run"})
    task, names = data.split(split, True, 0)[0], data.rows.keys[role].to_numpy()
    for one in task.splits:
        assert not set(names[one.test]) & set(names[task.training(one)])
        assert not set(one.test) & set(np.concatenate(one.validations))
        if count > 2:
            others = np.setdiff1d(task.training(one), one.validations[0])
            assert not set(names[one.validations[0]]) & set(names[others])


def test_a_test_file_is_tested_on_and_never_trained_on(read, saved):
    data = read({"x": X, "site": SITES, "y": Y})
    test = saved({"y": Y[:5], "note": "new", "site": "north", "x": 9.5}, "test.csv")
    task, _ = data.tested_on(test, TableFormat(), 0)
    assert task.inputs[task.tested].tolist() == [[9.5, 0, 1, 0]] * 5
    assert task.training(task.splits[0]).tolist() == list(range(60)) and task.final is None


def test_a_test_file_must_be_another_with_the_same_columns(read, saved):
    text = pd.DataFrame({"x": X, "y": Y}).to_csv(index=False, header=False)
    data = read(text, targets=1)
    last = "".join(text.splitlines(keepends=True)[-20:])
    with pytest.raises(InputError, match="20 of its 20 rows also stand in --data"):
        data.tested_on(saved(last, "test.csv"), TableFormat(), 0)
    _, test = data.tested_on(saved(last + "0.5,7.5\n" * 30, "test.csv"), TableFormat(), 0)
    assert test.notes == ["20 of its 50 rows also stand in --data."]
    with pytest.raises(InputError, match="no header, and 3 columns"):
        data.tested_on(saved(text.replace(",", ",0.5,"), "test.csv"), TableFormat(), 0)


def test_sequences_may_be_numbered_anew_in_a_test_file(read, saved):
    test = saved(steps(seed=1).assign(y=lambda t: 1 - t.y), "test.csv")
    assert len(read(steps(), sequence="run").tested_on(test, TableFormat(), 0)[0].tested) == 12


@pytest.mark.parametrize(
    ("roles", "change", "cause"),
    [
        ({"groups": "run"}, {}, "run run 0 is in both t.csv and .*test.csv; keep it in one"),
        ({"sequence": "run"}, {}, r"run run \d+ is in both"),
        ({}, {"x": None}, "no column 'x'.*the --test file needs the columns of --data"),
        ({}, {"y": 7}, "y has the class '7', which --data lacks"),
        ({}, {"run": "other"}, "run has the category 'other'.*leave those rows out of test.csv"),
    ],
)
def test_a_test_file_that_does_not_fit(read, saved, roles, change, cause):
    test = saved(steps(seed=1).assign(**change).dropna(axis=1), "test.csv")
    with pytest.raises(InputError, match=cause):
        read(steps(), **roles).tested_on(test, TableFormat(), 0)


@pytest.mark.parametrize(
    ("table", "roles", "cause"),
    [
        ({"x": X, "y": Y}, {"inputs": "x,y"}, "y is also an input"),
        ({"x": [*X[:2], "big", *X[3:]], "y": Y}, {}, "line 4: the text 'big' in x"),
        ({"time": range(60), "y": Y}, {}, "no column is left for the inputs"),
        ({"name": [f"S{n}" for n in range(60)], "x": X, "y": Y}, {}, "name has 60 .* --inputs"),
        (steps().assign(trial=1), {"sequence": "trial", "groups": "run"}, "--sequence run,trial"),
    ],
)
def test_refusals_name_the_column_and_the_way_out(read, table, roles, cause):
    with pytest.raises(InputError, match=cause):
        read(table, **roles)


def test_a_ts_file_says_what_is_what(read):
    lines = [f"{n},1,2{',3' * n}:7,8,9{',9' * n}:{n % 2}" for n in range(10)]
    head = "# a toy\n@problemName toy\n@classLabel true 0 1\n@data\n"
    data = read(head + "\n".join(lines), "toy.ts", targets="")
    shortest = min(data.examples.items, key=len)
    assert (data.classes, shortest.tolist()) == (["0", "1"], [[0, 7], [1, 8], [2, 9]])


@pytest.mark.parametrize("classes", [False, True])
def test_copies_of_a_row_stay_in_one_fold_and_count_once(read, saved, classes):
    table = pd.DataFrame({"x": X, "z": X[::-1], "y": SITES if classes else Y})
    data = read(pd.concat([table] * 3).sample(frac=1, random_state=0))
    task, _ = data.split("auto", True, 0)
    assert sorted(task.tested) == [*range(180)] and len(set(task.groups)) == 60
    for split in task.splits:
        assert not np.isin(task.inputs[split.test, 0], task.inputs[task.training(split), 0]).any()
    assert "120 of 180 rows are copies" in data.notes()[0]

    new = pd.concat([table.assign(x=X + 1)[:20]] * 4)
    task, _ = data.tested_on(saved(new, "new.csv"), TableFormat(), 0)
    assert len(set(task.groups[task.tested])) == 20


@pytest.mark.parametrize("cases", [np.indices([2] * 5).reshape(5, -1).T, np.eye(30), np.tri(8)])
def test_rows_that_repeat_by_chance_are_no_copies(read, cases):
    rows = RNG.integers(len(cases), size=300)
    data = read(pd.DataFrame(cases[rows]).add_prefix("x").assign(y=rows % 2))
    assert data.split("auto", True, 0)[0].groups is None and not data.notes()
