"""Reports, figures and the list of runs."""

import csv
import json
import os
import re
import sys
import threading

import matplotlib.figure
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mesoq.instruments.readings import Readings
from mesoq.procedures import drawing, record
from mesoq.procedures.folder import read_result, sole_writer
from mesoq.procedures.outcome import Figure, Outcome, Table
from mesoq.procedures.picture import Picture
from mesoq.procedures.record import RunRecord, add_watchers_events
from mesoq.procedures.report import write_csv, write_files, write_report
from tests.figures import collisions

EVIL = "<script>&\x1b[2J"
WATCHED = {"time": "2027-01-01T23:00:00+00:00", "kind": "watcher", "message": "Now watched."}


def result(**changes):
    return {
        "format": 2, "procedure": "digits", "status": "finished", "station": "s.yaml",
        "started": "2027-01-01T09:30:00+00:00", "parameters": {"nodes": 0, "data": EVIL},
        "idle_parameters": ["bits"],
        "backend": {"sample": EVIL, "cooldown": 1, "backend": "B", "simulated": 1, "settings": {}},
        "versions": {}, "events": [], "details": {"resampled": False},
        "metrics": {"test_accuracy": 0.9967, "test_accuracy_interval": [0.98, 1.0]},
        "controls": {"no_device": {"test_accuracy": 0.977}},
    } | changes  # fmt: skip


def stored(folder, **changes):
    folder.mkdir(parents=True)
    (folder / "result.json").write_text(json.dumps(result(**changes)), encoding="utf-8")
    return folder


def test_scores_come_first_in_words_and_text_stays_text(tmp_path):
    folder, found = stored(tmp_path / "run"), result()
    found["parameters"]["bits"] = 4
    figure = Figure("line", EVIL, lambda canvas: canvas.subplots().plot([1, 2]), {"y": [1, 2]})
    table = Table("files", EVIL, {EVIL: [EVIL]})
    parts = found["metrics"], found["controls"], found["details"], [figure], [table]
    outcome = Outcome(["The summary."], *parts, chosen={"nodes": 3000})
    write_files(folder, outcome)
    write_report(folder, found, outcome)
    late = {"time": "2027-01-01T23:00:00+00:00", "kind": "trip", "message": f"late {EVIL}\\1"}
    add_watchers_events(folder, [late])
    page = (folder / "report.html").read_text(encoding="utf-8")
    text = " ".join(re.sub("<[^>]*>", " ", page[page.index("<body>") :]).split())
    assert "device (applied) no device Test accuracy 99.67% 97.70%" in text
    assert "Its 95% interval 98.00% to 100.00%" in text and "test_accuracy" not in text
    assert text.index("99.67%") < text.index("The summary.") < text.index("late &lt;script&gt;")
    assert "--nodes 3000 (chosen by the run)" in text and "<script" not in page
    assert "--bits" not in text
    pdf = (folder / "line.pdf").read_bytes()
    assert b"/MediaBox [ 0 0 244.8 " in pdf and b"/Type3" not in pdf
    assert json.loads((folder / "result.json").read_bytes())["events"] == [late]


def test_a_run_that_finishes_while_the_watcher_writes_stays_finished(tmp_path, monkeypatch):
    folder = stored(tmp_path / "run", status="running")
    writer = RunRecord(folder, read_result(folder))
    finishing = threading.Thread(target=lambda: writer.write(status="finished"))

    def is_going(folder):
        finishing.start()
        finishing.join(0.2)  # time enough to get in, were it not kept out
        return finishing.is_alive()

    monkeypatch.setattr(record, "is_going", is_going)
    add_watchers_events(folder, [WATCHED])
    finishing.join()
    assert (read_result(folder)["status"], read_result(folder)["events"]) == ("finished", [WATCHED])


def test_what_the_watcher_tells_while_the_report_is_drawn_gets_into_it(tmp_path, monkeypatch):
    folder = stored(tmp_path / "run", status="running")

    def slow_report(*arguments):
        add_watchers_events(folder, [WATCHED])
        write_report(*arguments)

    monkeypatch.setattr(record, "write_report", slow_report)
    with sole_writer(folder):
        RunRecord(folder, read_result(folder)).finish(Outcome([], {}))
    assert (read_result(folder)["status"], read_result(folder)["events"]) == ("finished", [WATCHED])
    assert WATCHED["message"] in (folder / "report.html").read_text(encoding="utf-8")


@pytest.mark.skipif(sys.platform != "linux", reason="figures are drawn in turn")
def test_painters_share_the_figures_and_what_one_fails_at_is_drawn_again(tmp_path, monkeypatch):
    monkeypatch.setattr(drawing, "_can_fork", lambda: True)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(3))
    here, drawn_here = os.getpid(), []

    def figure(name):
        def draw(canvas):
            drawn_here.append(name)
            canvas.subplots()
            assert name != "shy" or os.getpid() == here
            assert name != "faulty"

        return Figure(name, "", draw, {})

    drawing.draw_figures(tmp_path, [*map(figure, ["first", "second", "shy"])])
    assert drawn_here == ["first", "shy"] and len(list(tmp_path.glob("*.p[dn][fg]"))) == 6
    with pytest.raises(AssertionError, match="faulty"):
        drawing.draw_figures(tmp_path, [*map(figure, ["first", "faulty"])])


@pytest.mark.parametrize("rows", [3, 20_000])
def test_numbers_come_back_exactly_and_formulas_stay_text(tmp_path, rows):
    values = np.append(np.random.default_rng(0).normal(size=rows - 1), np.nan)
    write_csv(tmp_path / "a.csv", {"=x": values, "n": np.arange(rows)})
    header, *cells = csv.reader((tmp_path / "a.csv").read_text(encoding="utf-8").splitlines())
    assert header == ["'=x", "n"] and cells[-1] == ["", str(rows - 1)]
    assert [float(x) for x, _ in cells[:-1]] == values[:-1].tolist()


def test_the_check_for_collisions_sees_one():
    canvas = matplotlib.figure.Figure()
    for place, word in ((0.5, "one"), (0.51, "other"), (0.99, "outside")):
        canvas.text(place, 0.5, word)
    canvas.draw_without_rendering()
    assert collisions(canvas) == ["'outside' is cut off", "'one' meets 'other'"]


@given(st.integers(2, 9), st.integers(2, 9), st.integers(0, 99))
def test_a_picture_puts_each_reading_in_its_place_in_any_order(rows, columns, seed):
    rng = np.random.default_rng(seed)
    truth, order = rng.normal(size=(rows, columns)), rng.permutation(rows * columns)
    volts = np.stack(np.meshgrid(np.linspace(-1, 0.3, columns), np.linspace(2, 5, rows)), -1)
    header = {
        "planned": truth.size,
        "setpoints": ["b", "a"],
        "extent": {"b": [2, 5, rows], "a": [-1, 0.3, columns]},
        "backend": {"gates": ["a", "b"]},
    }
    picture, zeros = Picture(header), np.zeros(truth.size, np.int8)
    picture.add(Readings(0, volts.reshape(-1, 2)[order], truth.ravel()[order], zeros, zeros))
    assert np.array_equal(*picture.signals.values(), truth)
    assert [dimension.label for dimension in picture.dimensions] == ["b (V)", "a (V)"]


def test_runs_lists_a_folder_names_the_unreadable_and_compares(command, tmp_path):
    stored(tmp_path / "runs/b", parameters={"nodes": 9, "data": EVIL})
    stored(tmp_path / "runs/old/a", started="2026-12-31T08:00:00+00:00", status="running")
    stored(tmp_path / "runs/newer", format=99)
    (stored(tmp_path / "runs/torn") / "result.json").write_text('{"format": 1, "sta')
    said = command("runs")
    _, first, second, *skipped = (" ".join(line.split()) for line in said.splitlines())
    sample = r"<script>&\x1b[2J"
    assert first.startswith(f"old/a 2026-12-31 08:00 digits {sample}/1 killed")
    assert second.endswith("finished Test accuracy: 99.67% (applied) 97.70%")
    assert "newer mesoq" in skipped[0] and "torn is damaged" in skipped[1]
    rows = [line.split() for line in command("runs", "runs/b", "runs/old/a").splitlines()]
    assert ["--nodes", "9", "0"] in rows and not any(row[0] == "--data" for row in rows)
    assert ["Test", "accuracy", "of", "no_device", "97.70%", "97.70%"] in rows
