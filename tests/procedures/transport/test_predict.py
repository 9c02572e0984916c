import json
import shutil

import numpy as np
import pandas as pd
import pytest
import soundfile
from scipy.signal import resample_poly

from mesoq.errors import Aborted, FaultError, InputError
from mesoq.procedures.monitor import Monitor
from mesoq.procedures.prediction import predict
from mesoq.reservoir.recordings import DEMO

CLIPS = sorted(DEMO.glob("*-[!v]*_[03].flac"))
LABELS = [path.name[0] for path in CLIPS]
DEAD = ("impurities: 10", "impurities: 1")
SMALL = {"nodes": 300, "max_patterns": 400, "epochs": 1, "split": "takes"}


class Declines(Monitor):
    def ask(self, question):
        return False


def test_the_command_prints_a_path_a_tab_and_a_label(run, command):
    said = command("predict", run("digits", **SMALL)["folder"], *CLIPS)
    assert said.splitlines() == [f"{path}\t{path.name[0]}" for path in CLIPS]


def test_labels_survive_another_rate_level_and_room(run, data, tmp_path):
    paths = sorted((data / "fsdd").glob("*_?.wav"))
    rows = [(path, path.name[0]) for path in paths if path.stem[-1] > "1"]
    pd.DataFrame(rows, columns=["file", "label"]).to_csv(tmp_path / "list.csv", index=False)
    folder = run("digits", data=tmp_path / "list.csv", epochs=1)["folder"]
    unseen, rng = [path for path in paths if path.stem[-1] <= "1"], np.random.default_rng(0)
    expected = np.array(predict(folder, unseen))
    for rate, change in [
        (48_000, lambda x: resample_poly(x, 6, 1) / 2),
        (8000, lambda x: x * 10**-1.5),
        (8000, lambda x: np.pad(x, 8000) + rng.normal(0, 0.02 * x.std(), len(x) + 16_000)),
    ]:
        for path in unseen:
            soundfile.write(tmp_path / path.name, change(soundfile.read(path)[0]).clip(-1, 1), rate)
        assert np.mean(predict(folder, [tmp_path / p.name for p in unseen]) == expected) >= 0.97


@pytest.mark.parametrize(
    "settings", [SMALL, {"encoding": "pixels", "sampling": "every", "epochs": 1, "split": "takes"}]
)
def test_a_changed_sample_is_refused_until_it_is_recalibrated(run, station, tmp_path, settings):
    folder, other = run("digits", **settings)["folder"], station(("seed: 0", "seed: 1"))
    before = (folder / "model.npz").read_bytes()
    with pytest.raises(InputError, match=r"no longer answers.*--recalibrate"):
        predict(folder, CLIPS, other)
    assert predict(folder, CLIPS, other, recalibrate=True, out=tmp_path / "new") == LABELS
    assert predict(tmp_path / "new", CLIPS) == LABELS
    assert (folder / "model.npz").read_bytes() == before
    with pytest.raises(InputError, match="belongs to the sample 'simulated wire'"):
        predict(folder, CLIPS, station(("simulated wire", "another")))
    with pytest.raises(FaultError, match="does not respond"):
        predict(folder, CLIPS, station(DEAD), recalibrate=True, out=tmp_path / "dead")
    with pytest.raises(InputError, match="leave the swing"):
        predict(folder, CLIPS, station(("swing_V: 0.4", "swing_V: 0.001")))


@pytest.mark.usefixtures("simulated_time")
def test_on_a_rack_it_asks_first_and_then_checks_the_sample(run, rig, tmp_path, monkeypatch):
    lab = rig()
    folder = run("digits", lab.station, **SMALL | {"max_patterns": 49})["folder"]
    written = lab.log.read_bytes()
    with pytest.raises(Aborted):
        predict(folder, CLIPS, monitor=Declines())
    assert lab.log.read_bytes() == written
    assert predict(folder, CLIPS, yes=True) == LABELS
    assert lab.log.read_bytes() != written
    lab.assert_parked()
    # Limits that may be stale never drive a rack.
    written = lab.log.read_bytes()
    monkeypatch.chdir(tmp_path)
    shutil.copy(lab.station, "station.yaml")
    with pytest.raises(InputError, match="a rack too"):
        predict(folder, CLIPS, yes=True)
    lab.station.unlink()
    with pytest.raises(InputError, match="is gone"):
        predict(folder, CLIPS, yes=True)
    assert lab.log.read_bytes() == written


@pytest.mark.parametrize(
    "settings",
    [{"model": "conductor"}, {"model": "conductor", "sampling": "every"}, {"epochs": 10}],
)
def test_a_series_is_continued_in_its_own_units(run, station, tmp_path, settings):
    wave = 500 + 40 * np.sin(0.3 * np.arange(1003))
    pd.DataFrame({"a": wave[3:], "pressure": wave[:1000]}).to_csv(tmp_path / "p.csv", index=False)
    folder = run("forecast", data=tmp_path / "p.csv", column="pressure", window=6, **settings)[
        "folder"
    ]
    assert predict(folder, [tmp_path / "p.csv"], steps=3)[0] == pytest.approx(wave[1000:], abs=1)
    if "model" in settings:
        other, out = station(("seed: 0", "seed: 1")), tmp_path / "new"
        (found,) = predict(folder, [tmp_path / "p.csv"], other, recalibrate=True, out=out)
        assert found == pytest.approx(wave[1000], abs=1)
        assert predict(out, [tmp_path / "p.csv"])[0] == pytest.approx(wave[1000], abs=1)


def test_a_damaged_or_newer_run_is_named_and_left_alone(run, station):
    folder = run("digits", **SMALL)["folder"]

    def newer(content):
        return json.dumps(json.loads(content) | {"format": 99}).encode()

    for name, spoil, cause in [
        ("result.json", lambda content: content[:50], "damaged"),
        ("result.json", newer, "newer mesoq"),
        ("model.json", lambda content: b"[]", "damaged"),
        ("model.json", newer, "newer mesoq"),
        ("model.npz", lambda content: content[:-1], "damaged"),
    ]:
        whole = (folder / name).read_bytes()
        (folder / name).write_bytes(spoil(whole))
        files = {path: path.read_bytes() for path in folder.iterdir()}
        with pytest.raises(InputError, match=cause):
            predict(folder, CLIPS)
        assert files == {path: path.read_bytes() for path in folder.iterdir()}
        (folder / name).write_bytes(whole)
    with pytest.raises(InputError, match="dead device"):
        predict(run("digits", station(DEAD), **SMALL)["folder"], CLIPS)
