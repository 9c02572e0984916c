import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_diabetes, load_wine

from mesoq.errors import InputError
from mesoq.instruments import open_conductor
from mesoq.procedures.prediction import predict
from mesoq.reservoir.tabular.columns import Columns
from mesoq.reservoir.task import spreads
from tests.figures import watch_figures

SMALL = {"nodes": 100, "max_patterns": 900}


def written(path, **columns):
    pd.DataFrame(columns).to_csv(path, index=False)
    return path


def test_wine_is_classified_and_new_rows_get_their_labels(run, command, tmp_path, monkeypatch):
    faults, wine = watch_figures(monkeypatch), load_wine(as_frame=True)
    frame = wine.data.assign(grape=wine.target_names[wine.target])
    frame.to_csv(tmp_path / "wine.csv", index=False)
    result = run("learn", data=tmp_path / "wine.csv", target="grape", nodes=300)
    assert not faults
    assert list(result["controls"]) == ["no_device", "background", "digital", "linear", "software"]
    assert result["metrics"]["test_rows"] == 178
    assert result["metrics"]["test_accuracy"] >= 0.97
    assert result["controls"]["software"]["test_accuracy"] >= 0.96
    details = result["details"]
    assert (details["resampled"], details["readings_per_item"], details["beats"]) == (True, 300, [])
    new = frame.iloc[[170, 5, 6, 100], ::-1].drop(columns="grape")
    new.iloc[2, 3] = np.nan
    new.to_csv(tmp_path / "new.csv", index=False)
    said = command("predict", result["folder"], "new.csv")
    labels = ["class_2", "class_0", "", "class_1"]
    assert said.splitlines() == [f"new.csv\t{label}" for label in labels]
    new.drop(columns="hue").to_csv(tmp_path / "other.csv", index=False)
    with pytest.raises(InputError, match=r"no column.*hue"):
        predict(result["folder"], [tmp_path / "other.csv"])


def test_whole_numbers_that_vary_much_are_values(run, tmp_path):
    load_diabetes(as_frame=True).frame.to_csv(tmp_path / "d.csv", index=False)
    result = run("learn", data=tmp_path / "d.csv", target="target", split="holdout", **SMALL)
    assert result["details"]["classes"] == []
    assert result["metrics"]["test_r2"] > result["controls"]["software"]["test_r2"] - 0.05 > 0.2


def test_a_log_with_a_gap_and_two_targets_is_tested_on_its_end(run, station, tmp_path, monkeypatch):
    faults, (u, v) = watch_figures(monkeypatch), np.random.default_rng(0).uniform(-1, 1, (2, 900))
    wanted = np.column_stack([u * np.roll(v, 2), 1e4 + 500 * np.roll(u, 1) ** 2])
    v[400] = np.nan
    log = written(
        tmp_path / "log.csv", time=np.arange(900.0), u=u, v=v, a=wanted[:, 0], b=wanted[:, 1]
    )
    result = run("learn", data=log, target="a,b", window=3, **SMALL)
    assert not faults
    assert result["metrics"]["test_r2"] > 0.97
    assert "no_device" in result["details"]["beats"]
    tested = pd.read_csv(result["folder"] / "predictions.csv")["row of the table"]
    assert tested.tolist() == list(range(722, 901))
    other = station(("seed: 0", "seed: 1"))
    with open_conductor(other) as conductor:
        with pytest.raises(InputError, match="no longer answers"):
            predict(result["folder"], [log], conductor)
        (found,) = predict(
            result["folder"], [log], conductor, recalibrate=True, out=tmp_path / "new"
        )
    assert np.flatnonzero(np.isnan(found[:, 0])).tolist() == [0, 1, 400, 401, 402]
    assert np.all(np.nanstd(found - wanted, axis=0) < 0.2 * wanted.std(axis=0))


def test_rows_that_follow_each_other_are_not_shuffled_without_a_time_column(run, tmp_path):
    """Two random walks are unrelated, but a shuffled split would interpolate one from the other."""
    walks = np.random.default_rng(1).normal(size=(4, 300)).cumsum(axis=1)
    table = written(tmp_path / "walks.csv", **dict(zip("abcy", walks, strict=True)))
    result = run("learn", data=table, target="y", **SMALL)
    assert result["details"]["in_time_order"]
    assert result["metrics"]["test_r2"] < 0.2


def test_a_sorted_table_may_be_shuffled_and_a_timed_one_never(run, tmp_path):
    x = np.linspace(0, 6, 60)
    table = written(tmp_path / "sweep.csv", v=x**1.5, y=np.sin(x))
    result = run(
        "learn", data=table, target="y", inputs="v", time="none", split="shuffled", **SMALL
    )
    assert result["metrics"]["test_r2"] > 0.9
    table = written(tmp_path / "log.csv", time=x, v=np.cos(x), y=np.sin(x))
    with pytest.raises(InputError, match="never shuffled"):
        run("learn", data=table, target="y", split="shuffled")


def test_trained_masks_apply_the_test_rows_and_each_new_one(run, tmp_path):
    x, y = np.random.default_rng(0).uniform(-1, 1, (2, 300))
    table = written(tmp_path / "xor.csv", x=x, y=y, sign=(x * y > 0) * 1)
    result = run("learn", data=table, target="sign", encoding="trained", readings=8)
    assert (result["details"]["resampled"], result["details"]["applied_readings"]) == (False, 480)
    assert result["metrics"]["test_accuracy"] > 0.85
    assert np.mean(predict(result["folder"], [table])[0] == np.where(x * y > 0, "1", "0")) > 0.85


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"target": "y", "inputs": "x,y"}, "y.*input"),
        ({"target": "y", "groups": "one"}, "one has one value only"),
        ({"target": "y", "test": "t.csv", "split": "folds"}, "--test takes the place of --split"),
        ({"target": "one", "inputs": "x", "kind": "classes"}, "only one class"),
        ({"target": "one", "inputs": "x", "kind": "values"}, "one value in all"),
        ({"target": "name", "inputs": "x", "kind": "values"}, "is text"),
        ({"target": "y", "inputs": "x", "window": 61}, "no stretch is as long as the window"),
        ({"target": "y", "inputs": "x", "readings": 8}, "--readings does nothing"),
        ({"target": "y", "inputs": "x", "encoding": "trained", "readings": 0}, "--readings"),
        ({"inputs": "x"}, "--target must name"),
    ],
)
def test_bad_input_is_refused_before_a_run_exists(run, tmp_path, settings, cause):
    x, y = np.random.default_rng(0).normal(size=(2, 60))
    table = written(tmp_path / "t.csv", x=x, name=["ab"[n % 2] for n in range(60)], one=3, y=y)
    with pytest.raises(InputError, match=cause):
        run("learn", data=table, **settings)
    assert not (tmp_path / "run0").exists()


def test_rows_left_out_or_extrapolated_are_named_and_headers_stay_as_written(run, tmp_path, capsys):
    x = np.random.default_rng(0).uniform(0, 1, 60)
    share, x[[3, 30]] = 40 + x, np.nan
    table = written(tmp_path / "t.csv", x=x, market_share=share)
    folder = run("learn", data=table, target="market_share", split="holdout", **SMALL)["folder"]
    said, page = capsys.readouterr().out, (folder / "report.html").read_text(encoding="utf-8")
    note = "2 of 60 rows were left out"
    assert said.count(note) == page.count(note) == 1 and "stretches" not in said
    assert "<th>market_share</th>" in page and "%</td>" not in page
    new = written(tmp_path / "new.csv", other=1, x=[np.nan, *[0.5] * 30, 7, 1.2])
    predict(folder, [new])
    assert (
        "1 of 32 rows: row 32, where x is 7 (learnt: 0.00274 to 0.997)." in capsys.readouterr().out
    )
    with pytest.raises(InputError, match="in a list"):
        predict(folder, new)


def test_subjects_with_random_labels_score_chance_with_groups(run, tmp_path):
    rng, subject = np.random.default_rng(0), np.tile(range(40), 8)
    x = rng.normal(size=(40, 6))[subject] + 0.1 * rng.normal(size=(320, 6))
    y = rng.permutation(40)[subject] % 2
    table = written(
        tmp_path / "t.csv", subject=subject, y=y, **dict(zip("abcdef", x.T, strict=True))
    )
    result = run("learn", data=table, target="y", groups="subject", **SMALL)
    low, high = result["metrics"]["test_accuracy_interval"]
    assert low < 0.5 < high and high - low > 0.2  # 40 subjects, and not 320 rows, are the evidence
    assert result["details"]["inputs"] == list("abcdef")


def tones(path, count, seed, first=0):
    rng, frames = np.random.default_rng(seed), []
    for number in rng.permutation(count):
        t = np.arange(rng.integers(150, 250))
        wave = np.sin((1.5, 2.2)[number % 2] * t + rng.uniform(0, 7)) + rng.normal(0, 0.5, len(t))
        columns = {"shot": first + number, "t": t, "u": wave, "tone": ("low", "high")[number % 2]}
        frames.append(pd.DataFrame(columns))
    pd.concat(frames).to_csv(path, index=False)
    return path


def test_sequences_get_a_label_each_from_a_test_file_and_anew(run, station, tmp_path):
    train, test = tones(tmp_path / "a.csv", 20, 0), tones(tmp_path / "b.csv", 12, 1, 100)
    result = run("learn", data=train, test=test, target="tone", sequence="shot", **SMALL)
    assert (result["metrics"]["test_sequences"], result["metrics"]["test_accuracy"]) == (12, 1)
    wanted = pd.read_csv(test).drop_duplicates("shot")
    listed = pd.read_csv(result["folder"] / "predictions.csv")
    assert listed[["shot", "tone"]].values.tolist() == wanted[["shot", "tone"]].values.tolist()
    (named,) = predict(result["folder"], [test], named=True)
    assert named.tolist() == wanted[["shot", "tone"]].astype(str).values.tolist()
    other = station(("seed: 0", "seed: 1"))
    (anew,) = predict(result["folder"], [test], other, recalibrate=True, out=tmp_path / "new")
    assert anew.tolist() == wanted.tone.tolist()


def test_interleaved_sequences_get_a_target_for_each_step(run, tmp_path):
    u = np.random.default_rng(0).uniform(-1, 1, (40, 20))
    y = u * np.vstack([u[:1], u[:-1]])
    table = written(tmp_path / "t.csv", shot=np.tile(range(20), 40), u=u.ravel(), y=y.ravel())
    result = run(
        "learn", data=table, target="y", sequence="shot", window=2, split="holdout", **SMALL
    )
    assert result["metrics"]["test_r2"] > 0.97
    assert np.std(predict(result["folder"], [table])[0][:, 0] - y.ravel()) < 0.2 * y.std()


def test_new_rows_are_read_as_the_table_was(run, tmp_path):
    x, site = np.random.default_rng(0).uniform(0, 1, 90), np.tile(["north", "south"], 45)
    y = np.where(x < 0.3, 5, x + 2 * (site == "south"))
    table = written(tmp_path / "t.csv", y=y, x=np.where(x < 0.3, np.nan, x), site=site)
    folder = run("learn", data=table, target="y", split="holdout", **SMALL)["folder"]
    (new := tmp_path / "new.csv").write_text("0.5,South\n,north\n0.8,north\n")
    assert predict(folder, [new])[0][:, 0] == pytest.approx([2.5, 5, 0.8], abs=0.2)
    with pytest.raises(InputError, match=r"site has the category 'west'.*north, south"):
        predict(folder, [written(new, x=[0.5, 0.6], site="west")])


def test_a_glitch_is_named_and_a_column_of_rounding_errors_counts_as_constant(run, tmp_path):
    x = np.random.default_rng(0).uniform(-1, 1, 100)
    counts = np.arange(1, 101)
    assert np.isinf(spreads((0.1 * counts / counts)[:, None]))
    table = written(tmp_path / "t.csv", x=np.where(counts == 7, 1e4, x), y=np.sin(3 * x))
    summary = run("learn", data=table, target="y", split="holdout", **SMALL)["summary"]
    assert "such as 10000 in x set the scale" in str(summary)


def test_numbers_stay_what_they_are_whatever_type_pandas_gives_them():
    frame = pd.DataFrame({"x": np.arange(6.0).astype(object), "c": pd.Categorical([1, 2] * 3)})
    new = pd.DataFrame({"x": [0.5, 1.5], "c": [2, np.nan]})
    assert Columns.of(frame, "").encoded(new).tolist() == [[0.5, 0, 1], [1.5, 0, 0]]
