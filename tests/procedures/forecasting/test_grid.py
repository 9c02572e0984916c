import json
import os
import subprocess
import sys
from contextlib import ExitStack

import distributed
import numpy as np
import pandas as pd
import pytest

from mesoq.errors import Aborted, InputError
from mesoq.procedures.context import Run
from mesoq.procedures.forecasting import trainings
from mesoq.procedures.forecasting.forecast import Forecast
from mesoq.procedures.forecasting.grid.procedure import Grid
from mesoq.procedures.forecasting.grid.summaries import grid_outcome
from mesoq.procedures.forecasting.score import Score
from mesoq.procedures.monitor import Monitor
from mesoq.procedures.outcome import Outcome
from mesoq.procedures.papers import published
from mesoq.procedures.papers import qfwp as paper
from mesoq.procedures.runner import resume_run
from tests.figures import watch_figures
from tests.instruments.rig import wait_for

SMALL = {"data": "transmon:points=300", "layers": 2, "recipe": "paper", "epochs": 3}


def test_the_command_gives_each_run_the_score_of_a_single_forecast(command, finish, tmp_path):
    flags = [f"--{name}={value}" for name, value in SMALL.items()]
    lists = ["--variant=old, Bounded-Old", "--window=4,8", "--bounded-window=8", "--seeds=1-2"]
    command("run", "grid", *flags, *lists, "--qubits=4", "--workers=2", "--out=grid")
    runs = pd.read_csv(tmp_path / "grid/runs.csv").set_index(["variant", "window", "seed"])
    assert len(runs) == 6
    single = finish(Forecast(qubits=4, window=8, seed=2, **SMALL))
    expected = [found["test_mse"] for found in (single["metrics"], single["controls"]["digital"])]
    assert list(runs.loc[("bounded-old", 8, 2), ["test_mse", "digital"]]) == pytest.approx(expected)
    assert {"mse.png", "bounded.png", "wins.png"} <= {p.name for p in (tmp_path / "grid").iterdir()}


@pytest.mark.usefixtures("scores_only")
def test_a_stopped_grid_resumes_inside_a_run(finish, tmp_path, monkeypatch):
    monkeypatch.setattr(trainings, "SLICE_SECONDS", -1.0)  # one epoch for each slice
    settings = {"variant": "old", "qubits": "4-5", "workers": 1, **SMALL}
    stopped = Grid(**settings)
    stopped.should_stop = (tmp_path / "run/models/1-checkpoint.npz").exists
    with pytest.raises(Aborted):
        finish(stopped)
    kept = {path.name: path.stat().st_mtime_ns for path in (tmp_path / "run/models").iterdir()}
    assert kept.keys() == {"0-result.npz", "1-checkpoint.npz"}
    resumed = json.loads((resume_run("run") / "result.json").read_bytes())
    assert (tmp_path / "run/models/0-result.npz").stat().st_mtime_ns == kept["0-result.npz"]
    assert resumed["metrics"] == finish(Grid(**settings), "whole")["metrics"]


def test_milans_cells_are_paired(finish, data, tmp_path, monkeypatch):
    faults = watch_figures(monkeypatch)
    file = data / "milan/internet_10min_25cells_30days.csv.gz"
    finish(Grid(data=file, variant="full", layers=2, epochs=2, workers=1, digital=False))
    runs, wins = (pd.read_csv(tmp_path / f"run/{n}.csv") for n in ("runs", "wins-over-controls"))
    assert runs["cell"].nunique() == 25
    assert wins["value"].iloc[-1] == (runs["test_mse"] < runs["linear"]).mean()
    assert not faults


@pytest.mark.usefixtures("scores_only")
def test_several_columns_with_a_gap_are_gridded_and_scored(finish, tmp_path):
    table = np.stack([np.sin(0.3 * np.arange(90)), np.cos(0.2 * np.arange(90))], axis=1)
    table[[40, 80], 0] = np.nan
    pd.DataFrame(table, columns=["x", "y"]).to_csv(tmp_path / "two.csv", index=False)
    settings = SMALL | {"data": "two.csv", "column": "x,y", "qubits": 4, "window": 3}
    single = finish(Forecast(**settings), "single")["metrics"]["test_mse"]
    grid = finish(Grid(variant="bounded-old", digital=False, **settings), "grid")
    assert grid["metrics"]["test_mse"] == pytest.approx(single, rel=1e-9)
    assert finish(Score(model="single"), "all")["metrics"]["test_mse"] == pytest.approx(single)
    finish(Score(model="single", targets=12), "some")
    whole, some = (np.fromfile(tmp_path / name / "predicted.f64") for name in ("all", "some"))
    assert np.array_equal(some, whole[: 2 * 12])


def test_the_papers_measures_and_a_diverged_run():
    errors = {"standard": 1.0, "new": 0.8, "old": 0.5, "full": 0.25, "bounded-old": 0.1}
    runs = pd.DataFrame(
        {"series": "s", "cell": "", "variant": variant, "qubits": 4, "layers": 5, "window": 8}
        | {"seed": 0, "test_mse": mse, "persistence": 0.3, "linear": 0.2}
        | {"diverged_at_epoch": 7 if variant == "old" else np.nan}
        for variant, mse in errors.items()
    )
    outcome = grid_outcome(runs)
    assert outcome.metrics["diverged"] == 1
    assert (outcome.metrics["test_mse"], outcome.metrics["test_mse_without_diverged"]) == (
        0.5,
        0.525,
    )
    maps = {f.name: pd.DataFrame(f.numbers).set_index("panel") for f in outcome.figures}
    assert list(maps["mse"]["mark"]) == ["", "", "(ep 7)", "", ""]
    assert list(maps["improvement"]["value"]) == pytest.approx([0.2, 0.5, 0.75, 0.9])
    assert list(maps["synergy"]["value"]) == pytest.approx([0.3, 0.25, 0.7])
    assert list(maps["synergy"]["mark"]) == ["(ep 7)", "(ep 7)", ""]
    assert list(maps["bounded"]["value"]) == pytest.approx([0.5, 0.1, 0.8])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"variant": "old,newest"}, "no variant 'newest'"),
        ({"qubits": "4,six"}, "--qubits takes whole numbers from 1 to 256, not 'six'"),
        ({"window": "8-4"}, "--window takes whole numbers"),
        ({"window": " ,"}, "--window needs at least one value"),
        ({"window": "8,2999"}, "too short"),
        ({"layers": "5,11"}, "at most 10 layers"),
        ({"seeds": "0-999999999"}, "at most 100,000 runs"),
        ({"seeds": "0-9999", "qubits": "4-99"}, "at most 100,000 runs"),
        ({"seed": 3, "seeds": "1-2"}, "--seed does nothing beside --seeds"),
        ({"scheduler": "nonsense://127.0.0.1:1"}, "cannot reach a Dask scheduler"),
    ],
)
def test_bad_lists_are_refused_before_a_folder_exists(finish, tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        finish(Grid(**settings))
    assert not (tmp_path / "run").exists()


@pytest.mark.usefixtures("scores_only")
def test_a_dask_cluster_survives_the_loss_of_a_busy_worker(finish, tmp_path, monkeypatch):
    class DiesAtWork(distributed.WorkerPlugin):
        def transition(self, key, start, finish, **details):
            if finish == "executing" and os.getpid() == victim:
                os._exit(9)

    monkeypatch.setenv("DASK_TEMPORARY_DIRECTORY", str(tmp_path))
    settings = SMALL | {"variant": "old", "qubits": "4-15", "epochs": 200, "digital": False}
    local = finish(Grid(workers=1, **settings), "local")
    with ExitStack() as stack:

        def start(*arguments):
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            process = subprocess.Popen([sys.executable, "-P", "-m", *arguments], **quiet)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        loopback = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
        start("dask", "scheduler", *loopback, "--port=0", "--scheduler-file=where.json")
        worker = ["dask", "worker", *loopback, "--scheduler-file=where.json", "--no-nanny"]
        workers = {p.pid: p for p in (start(*worker, "--nthreads=1") for _ in range(2))}
        client = stack.enter_context(distributed.Client(scheduler_file="where.json", timeout=120))
        client.wait_for_workers(2, 120)
        victim = next(iter(client.run(os.getpid).values()))
        client.register_plugin(DiesAtWork())
        remote = finish(Grid(scheduler=client.scheduler.address, **settings), "remote")
        assert workers[victim].wait(120) == 9
        wait_for(lambda: len(client.nthreads()) == 1)
    assert remote["metrics"] == local["metrics"]


def test_the_full_study_is_the_papers_288_runs():
    study = paper.paper_study(quick=False)
    assert len(study.runs) == 288
    assert str(study.runs[0].trainings["QFWP"].recipe) == "recipe paper, 100 epochs, batch 4"
    for series, (_, median) in zip(published.SERIES, published.TABLE["standard"], strict=True):
        long = published.RUNS.query(
            f"series == '{series}' and variant == 'standard' and window > 16"
        )
        assert long["test_mse"].median() == pytest.approx(median, rel=0.02)
    assert len(published.RUNS) == 240 and published.RUNS["diverged_at_epoch"].count() == 7


def test_the_quick_reproduction_says_that_it_is_cut_down(tmp_path):
    with Run(Grid(), tmp_path / "unused.yaml", Monitor()) as run:
        run.folder = tmp_path
        outcome = paper.reproduce(run, True, Outcome([], {}))
    assert "cut down" in outcome.summary[0]
    table = outcome.tables[0].columns
    assert table["published median"][:2] == [1.46e-3, 2.08e-3]
    assert np.isfinite([table["our median"], table["digital"], table["linear"]]).all()
    assert len(outcome.figures) == 10
