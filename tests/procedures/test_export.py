"""A run exported for a paper."""

import json
import shlex
import shutil
from dataclasses import replace

import numpy as np
import pytest
import xarray
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from mesoq.cli import command_group
from mesoq.errors import InputError
from mesoq.instruments import read_stages
from mesoq.procedures.export.bundle import export_run
from mesoq.procedures.export.public import public_result
from mesoq.procedures.export.texts import _as_text, write_text
from mesoq.procedures.folder import read_result, write_json
from mesoq.procedures.forecasting.forecast import Forecast
from mesoq.procedures.runner import run_procedure
from mesoq.procedures.transport.capacity import Capacity
from mesoq.procedures.transport.digits import Digits
from mesoq.procedures.transport.learn import Learn
from mesoq.procedures.transport.narma import Narma
from mesoq.procedures.transport.sweep import Sweep
from mesoq.reservoir.trained.training import Trainer
from mesoq.simulators import Wire
from tests.procedures.test_report import result

LABELS = ["=1+1", "<b>[x](y)"]


def table(folder, rows=60):
    inputs = np.random.default_rng(0).uniform(-1, 1, (rows, 2))
    labels = np.array(LABELS)[(inputs.prod(axis=1) > 0).astype(int)]
    path = folder / "secret lab" / "table.csv"
    path.parent.mkdir()
    lines = [f"{a},{b},{label}" for (a, b), label in zip(inputs, labels, strict=True)]
    path.write_text("\n".join(["a,b,kind", *lines]))
    return path, labels


def everything_in(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    "options", [{"nodes": 30}, {"encoding": "trained", "readings": 4}], ids=["resampled", "applied"]
)
def test_a_task_replays_from_its_export_by_the_command_that_it_names(
    simulator, tmp_path, monkeypatch, options
):
    data, labels = table(tmp_path)
    procedure = Learn(
        data=data, target="kind", max_patterns=400, split="holdout", seed=3, **options
    )
    folder, out = run_procedure(procedure, simulator, tmp_path / "run"), tmp_path / "paper"
    export_run(folder, out)
    stored = read_result(folder)
    assert str(tmp_path).encode() not in everything_in(out) and b"secret" not in everything_in(out)
    assert (out / "figures/conductance.pdf").is_file()
    assert read_result(out)["metrics"] == stored["metrics"]  # so `mesoq runs` lists it

    methods = (out / "methods.md").read_text(encoding="utf-8")
    applied = "encoding" in options
    assert ("Each test item was applied to the sample, with 4 readings" in methods) == applied
    assert "a simulation" in methods and "| --seed | 3 |" in methods

    with xarray.open_dataset(out / "items.nc") as items:
        assert list(items.label.values) == list(labels[items.item.values])
        hits = (items.answer.sel(fit="device") == items.label).mean()
        assert hits == pytest.approx(stored["metrics"]["test_accuracy"])
        assert (items.voltage.units, items.conductance.units) == ("V", "e^2/h")
        volts = items.voltage.reindex(gate=["g1", "g2", "g3", "g4"], fill_value=0)
        exact = Wire().conductance(volts.values.reshape(-1, 4))
        assert np.std(items.conductance.values.ravel() - exact) < 0.05 * np.std(exact)

    command = shlex.split((out / "README.md").read_text(encoding="utf-8").splitlines()[-1])
    shutil.copytree(out, tmp_path, dirs_exist_ok=True)
    shutil.copy(data, tmp_path)
    monkeypatch.chdir(tmp_path)
    command_group().main([*command[1:], "--out", "again"], standalone_mode=False)
    again = read_result(tmp_path / "again")
    assert again["metrics"] == stored["metrics"] and again["controls"] == stored["controls"]


@pytest.mark.parametrize("sampling", ["table", "every"])
def test_each_clip_has_its_readings_and_no_recording_is_shown(simulator, tmp_path, sampling):
    procedure = Digits(nodes=4, max_patterns=400, split="takes", sampling=sampling)
    export_run(run_procedure(procedure, simulator, tmp_path / "run"), tmp_path / "paper")
    assert (tmp_path / "run/waveform.csv").exists()
    assert not [*tmp_path.glob("paper/**/waveform*"), *tmp_path.glob("paper/**/cochleagram*")]
    stored = read_result(tmp_path / "run")
    with xarray.open_dataset(tmp_path / "paper/items.nc") as items:
        shape = stored["metrics"]["test_clips"], stored["details"]["readings_per_item"]
        assert items.conductance.shape == shape
        volts = items.voltage.reindex(gate=["g1", "g2", "g3", "g4"], fill_value=0)
        exact = Wire().conductance(volts.values.reshape(-1, 4))
        assert np.std(items.conductance.values.ravel() - exact) == pytest.approx(0.002, rel=0.6)


def test_a_forecasts_items_are_steps_of_the_series_with_every_fits_answer(simulator, tmp_path):
    values = 50 + np.cumsum(np.random.default_rng(0).normal(1, 1, 200))
    np.save(data := tmp_path / "walk.npy", values)
    small = {"nodes": 10, "max_patterns": 100, "window": 4}
    procedure = Forecast(data=data, model="conductor", learn="changes", **small)
    export_run(run_procedure(procedure, simulator, tmp_path / "run"), tmp_path / "paper")
    stored = read_result(tmp_path / "run")
    scores = {"conductor": stored["metrics"], **stored["controls"]}
    with xarray.open_dataset(tmp_path / "paper/items.nc") as items:
        assert np.array_equal(items.label.squeeze(), values[items.item])
        rmse = np.sqrt(((items.answer - items.label) ** 2).mean(["item", "target"])).to_series()
    assert dict(rmse) == pytest.approx({name: row["test_rmse"] for name, row in scores.items()})


@pytest.mark.parametrize(
    ("encoding", "told"), [("pixels", "bits switched 4 gates"), ("masked", "200 virtual nodes")]
)
def test_a_capacitys_methods_give_what_it_chose(simulator, tmp_path, encoding, told):
    procedure = Capacity(encoding=encoding, steps=1000, window=4, degree=1, max_patterns=100)
    export_run(run_procedure(procedure, simulator, tmp_path / "run"), tmp_path / "paper")
    methods = (tmp_path / "paper/methods.md").read_text(encoding="utf-8")
    assert told in methods and "chose the masks" not in methods
    assert f"| --passes | {read_result(tmp_path / 'run')['details']['passes']} |" in methods


def test_equal_patterns_get_back_their_own_readings(simulator, tmp_path):
    """With pixels, the word of zeros is the same pattern at every amplitude."""
    options = {"encoding": "pixels", "voltages": 10, "steps": 400, "window": 4}
    folder = run_procedure(Narma(**options), simulator, tmp_path / "run")
    export_run(folder, tmp_path / "paper")
    again = run_procedure(Narma(**options), tmp_path / "paper/station.yaml", tmp_path / "again")
    assert read_result(again)["metrics"] == read_result(folder)["metrics"]


def test_each_value_of_an_axis_is_exported_with_its_readings(simulator, tmp_path):
    folder = run_procedure(Sweep(points=11, over="field=0:0.2:2"), simulator, tmp_path / "run")
    export_run(folder, tmp_path / "paper")
    (stage,) = read_stages(folder / "field-2/readings.db").values()
    with xarray.open_dataset(tmp_path / "paper/field-2/readings.nc") as readings:
        assert np.array_equal(readings.conductance, stage.conductance)
        assert np.array_equal(readings.voltage, stage.volts)
    methods = (tmp_path / "paper/methods.md").read_text(encoding="utf-8")
    assert "with field at 0, 0.2 T" in methods and "The field was" not in methods
    assert (tmp_path / "paper/figures/over.pdf").is_file()


def test_an_unfinished_or_damaged_run_is_refused_and_leaves_nothing(simulator, tmp_path):
    data, _ = table(tmp_path)
    procedure = Learn(data=data, target="kind", max_patterns=100, nodes=20, split="holdout")
    folder, out = run_procedure(procedure, simulator, tmp_path / "run"), tmp_path / "new/paper"
    whole = read_result(folder)

    def refused(cause, **changes):
        (folder / "result.json").write_text(json.dumps(whole | changes))
        with pytest.raises(InputError, match=cause):
            export_run(folder, out)
        assert not list(out.parent.glob("*"))

    refused("unfinished; first: mesoq resume", status="aborted")
    refused("damaged.*readings give.*states 12.30%", metrics={"test_accuracy": 0.123})
    refused("damaged: result.json has no valid backend.backend", backend={})
    refused("damaged.*python", versions={"mesoq": "0.3.0"})
    refused("damaged: it names a part", details={"parts": ["../run"]})
    refused("input data have changed", inputs_digest="other")
    (folder / "readings.db").write_bytes(b"torn")
    refused("readings.db")


def test_an_edited_mean_of_seeds_is_refused_and_an_edited_control_is_named(
    simulator, tmp_path, capsys
):
    procedure = Narma(steps=400, window=4, nodes=10, max_patterns=100, seeds=2)
    folder = run_procedure(procedure, simulator, tmp_path / "run")

    def exported(run, fit):
        whole = read_result(run)
        edited = read_result(run)
        {"device": edited["metrics"], **edited["controls"]}[fit]["test_nrmse"] *= 1.01
        write_json(run / "result.json", edited)
        try:
            export_run(run, tmp_path / "paper")
        finally:
            write_json(run / "result.json", whole)

    for fit in ("device", "linear"):
        with pytest.raises(InputError, match=f"damaged: its parts give {fit}"):
            exported(folder, fit)
    exported(folder / "seed-1", "linear")
    assert capsys.readouterr().out.count("Mind that the replay gives") == 1


def test_trained_masks_are_replayed_as_they_were_applied(simulator, tmp_path, monkeypatch):
    data, _ = table(tmp_path)
    procedure = Learn(data=data, target="kind", max_patterns=400, encoding="trained", readings=2)
    folder = run_procedure(procedure, simulator, tmp_path / "run")
    networks = Trainer.networks
    monkeypatch.setattr(  # as on a processor that trains other masks
        Trainer, "networks", lambda self, *job: networks(replace(self, seed=99), *job)
    )
    export_run(folder, tmp_path / "paper")
    (folder / "masks/table1-split1.npz").write_bytes(b"PK\x03\x04 torn")
    with pytest.raises(InputError, match="is damaged"):
        export_run(folder, tmp_path / "other")
    shutil.rmtree(folder / "masks")
    with pytest.raises(InputError, match="run never measured"):
        export_run(folder, tmp_path / "other")


def test_the_methods_name_the_test_file_and_claim_no_split_or_memory(simulator, tmp_path):
    data, _ = table(tmp_path, 80)
    header, *rows = data.read_text().splitlines()
    data.write_text("\n".join([header, *rows[:60]]))
    (test := data.with_name("new.csv")).write_text("\n".join([header, *rows[60:]]))
    procedure = Learn(data=data, test=test, target="kind", max_patterns=100, nodes=10)
    export_run(run_procedure(procedure, simulator, tmp_path / "run"), tmp_path / "paper")
    methods = (tmp_path / "paper/methods.md").read_text(encoding="utf-8")
    assert "were table.csv, and the test items those of new.csv.\nThe test had 20 rows." in methods
    assert "past steps" not in methods


def test_a_fixed_gate_is_given_where_it_was_measured_and_not_where_it_was_parked(tmp_path):
    gates = {"g1": {"operating_point_V": -0.543}}
    stored = result(
        backend={"sample": "s", "cooldown": 1, "settings": {"gates": gates}},
        conditions={"start": {"fixed_gates": {"g1": 0.0}}},
        seed=0,
        versions={"mesoq": "0.3.0", "python": "3.11"},
        details={},
        summary=[],
    )
    write_text(tmp_path / "methods.md", whole=stored, run=stored, idle=())
    assert "operating point at -0.543 V" in (tmp_path / "methods.md").read_text(encoding="utf-8")


def test_addresses_and_paths_are_left_out():
    lines = [
        "dac (TCPIP::192.0.2.10::5025::SOCKET) and 192.0.2.7 and tcp://head:8786",
        r"Read C:\Users\lab\clips\a.wav, /srv/lab/b.csv and ../my data/t.csv at 2 V/s, in e²/h",
    ]
    stored = result(
        summary=lines,
        parameters={"data": "../my data/t.csv", "scheduler": "rack7:87", "model": "a rack7/run"},
        backend={"sample": "s", "settings": {"sample": "s", "host": "rack7"}},
        conditions={"start": {"axes": {}, "others": {"fridge": {"address": "rack7"}}}},
        events=[{"message": "rack7"}],
    )
    public = public_result(stored)
    assert "rack7" not in json.dumps(public)
    assert public["summary"] == [
        "dac (address) and (address) and (address)",
        "Read a.wav, b.csv and t.csv at 2 V/s, in e²/h",
    ]


@given(st.text("ab *_`<>[]()!#|&;\\~$\n", min_size=1))
def test_users_text_stays_text_in_markdown(text):
    (line,) = MarkdownIt().parseInline(f"x {_as_text(text)} x")
    assert [token.type for token in line.children] == ["text"]
    assert line.children[0].content == f"x {' '.join(text.splitlines())} x"
