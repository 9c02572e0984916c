"""A task repeated with several seeds."""

import json
import warnings
from unittest.mock import Mock

import numpy as np
import pytest
from distributed import LocalCluster

from mesoq.errors import Aborted, InputError
from mesoq.instruments import read_stages
from mesoq.procedures.export.bundle import export_run
from mesoq.procedures.folder import read_result
from mesoq.procedures.runner import resume_run, run_procedure
from mesoq.procedures.seeds import across_seeds, joined
from mesoq.procedures.transport import scan
from mesoq.procedures.transport.learn import Learn
from mesoq.procedures.transport.narma import Narma
from mesoq.reservoir import study
from mesoq.reservoir.readout.ridge import Split
from mesoq.reservoir.task import Task
from tests.figures import watch_figures
from tests.procedures.test_over import StopsAt

LOOPBACK = {"host": "127.0.0.1", "protocol": "tcp"}
SMALL = {"steps": 400, "nodes": 20, "window": 4, "max_patterns": 100}


def test_each_seed_scores_as_it_does_alone_and_a_stopped_run_goes_on(
    simulator, tmp_path, monkeypatch
):
    faults, folder = watch_figures(monkeypatch), tmp_path / "run"
    with pytest.raises(Aborted):
        procedure = Narma(**SMALL, seed=4, seeds=3)
        run_procedure(procedure, simulator, folder, monitor=StopsAt("Seed 6"))
    first = (folder / "seed-4/result.json").read_bytes()
    result = read_result(resume_run(folder))
    assert (folder / "seed-4/result.json").read_bytes() == first

    per_seed = result["details"]["per_seed"]
    assert [run["seed"] for run in per_seed] == [4, 5, 6]
    alone = read_result(run_procedure(Narma(**SMALL, seed=5), simulator, tmp_path / "alone"))
    assert per_seed[1]["metrics"] == alone["metrics"]
    errors = [run["metrics"]["test_nrmse"] for run in per_seed]
    assert result["metrics"]["test_nrmse"] == pytest.approx(np.mean(errors))
    assert result["metrics"]["test_nrmse_deviation"] == pytest.approx(np.std(errors, ddof=1))
    theirs = [run["controls"]["no_device"]["test_nrmse"] for run in per_seed]
    assert result["controls"]["no_device"]["test_nrmse"] == pytest.approx(np.mean(theirs))
    assert result["summary"][:3] == list(result["details"]["verdict"].values())
    assert "beats" not in read_result(folder / "seed-5")["details"]
    assert (folder / "seeds.pdf").is_file() and not faults
    assert (folder / "seed-5/trace.csv").is_file() and not (folder / "seed-5/trace.png").exists()
    assert list(folder.rglob("*.html")) == [folder / "report.html"]
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert page.count("data:image/png") == 3 and 'href="seed-4/trace.pdf"' in page


def test_a_seed_without_its_losses_is_named_and_never_costs_the_verdict(simulator, tmp_path):
    folder = run_procedure(Narma(**SMALL, seeds=2), simulator, tmp_path / "run")
    seeds = [folder / "seed-0", folder / "seed-1"]
    np.savez(seeds[0] / "losses.npz", other=1)
    with pytest.raises(InputError, match=r"seed-0.losses\.npz is damaged"):
        joined(seeds)
    (seeds[0] / "losses.npz").unlink()
    with pytest.raises(InputError, match=r"seed-0.losses\.npz is damaged"):
        joined(seeds)


def test_seeds_go_with_an_axis(simulator, tmp_path, monkeypatch):
    monkeypatch.setattr(study, "fit_rival", fit_rival := Mock(wraps=study.fit_rival))
    procedure = Narma(**SMALL, seeds=2, over="field=0:0.2:2")
    folder = run_procedure(procedure, simulator, tmp_path / "run")
    result = read_result(folder)
    errors = [run["metrics"]["test_nrmse"] for run in result["details"]["per_seed"]]
    assert result["metrics"]["test_nrmse"] == pytest.approx(np.mean(errors, axis=0))
    assert f" ± {np.std(errors, axis=0, ddof=1)[1]:.4g}." in result["summary"][1]
    last = read_result(folder / "field-2-seed-1")
    assert errors[1][1] == last["metrics"]["test_nrmse"]
    assert last["conditions"]["start"]["axes"]["field"]["value"] == 0.2
    answers = (folder / "verdict.csv").read_text(encoding="utf-8").splitlines()
    assert answers[0] == "field_T,nonlinearity,fine structure,ordinary computing"
    assert [line.count("sample") > 1 for line in answers[1:]] == [True, True]
    assert fit_rival.call_count == 2 * len(study.RIVALS)  # for each seed, and not for each value
    alone = run_procedure(Narma(**SMALL, seed=1, over="field=0.2:0.2:1"), simulator, tmp_path / "a")
    assert read_result(alone / "field-1")["controls"] == last["controls"]


def test_where_one_class_is_rare_the_seeds_give_the_balanced_accuracy(simulator, tmp_path):
    a, b = np.random.default_rng(0).uniform(-1, 1, (2, 200))
    table = tmp_path / "rare.csv"
    np.savetxt(table, np.c_[a, b, a * b > 0.4], "%g", ",", header="a,b,y", comments="")
    procedure = Learn(data=table, target="y", split="holdout", nodes=10, max_patterns=100, seeds=2)
    result = read_result(run_procedure(procedure, simulator, tmp_path / "run"))
    each = [run["metrics"]["test_balanced_accuracy"] for run in result["details"]["per_seed"]]
    assert result["summary"][3].startswith(
        f"Test balanced accuracy over 2 seeds: {np.mean(each):.2%}"
    )


def test_the_interval_of_a_balanced_accuracy_holds_it_95_times_in_100():
    rng, truth = np.random.default_rng(0), np.repeat([0, 1, 2], [200, 30, 15])
    task = Task(truth[:, None], truth, [Split(np.arange(len(truth)), [])], weights=np.ones(245))
    recalls, held = np.array([0.95, 0.7, 0.6]), []
    for _ in range(400):
        answers = np.where(rng.random(len(truth)) < recalls[truth], truth, -1)
        with np.errstate(invalid="ignore"), warnings.catch_warnings(action="ignore"):
            scores = study.class_scores(task, Mock(test=answers, training=[truth[:0]]))
        low, high = scores["test_balanced_accuracy_interval"]
        held.append(low < recalls.mean() < high)
    assert np.mean(held) == pytest.approx(0.95, abs=0.03)


def test_a_scan_gives_the_mean_of_its_seeds_and_no_verdict(simulator, tmp_path, monkeypatch):
    monkeypatch.setattr(scan, "_STEPS", 1000)
    procedure = scan.Scan(task="narma", voltages=2, samples=0, seeds=2)
    result = read_result(run_procedure(procedure, simulator, tmp_path / "run"))
    each = [run["metrics"]["median_test_nrmse"] for run in result["details"]["per_seed"]]
    assert each[0] != each[1] and "beats" not in result["details"]
    assert result["metrics"]["median_test_nrmse"] == pytest.approx(np.mean(each))


@pytest.mark.usefixtures("simulated_time")
def test_on_a_rack_the_seeds_share_one_table_and_replay_from_it(rig, tmp_path):
    lab = rig()
    folder = run_procedure(Narma(**SMALL, seeds=2), lab.station, tmp_path / "run", yes=True)
    lab.assert_parked()
    first, second = (read_stages(folder / f"seed-{seed}/readings.db") for seed in (0, 1))
    assert list(first) == list(second)
    for name, stage in first.items():
        assert np.array_equal(stage.readings.time, second[name].readings.time)
    per_seed = read_result(folder)["details"]["per_seed"]
    assert per_seed[0]["metrics"] != per_seed[1]["metrics"]

    entry = {"type": "mesoq.instruments.RecordedConductor", "init": {"run": "run/seed-1"}}
    (tmp_path / "replay.yaml").write_text(json.dumps({"instruments": {"conductor": entry}}))
    again = run_procedure(Narma(**SMALL, seeds=2), tmp_path / "replay.yaml", tmp_path / "again")
    assert read_result(again)["details"]["per_seed"] == per_seed

    export_run(folder, tmp_path / "paper")
    exported = b"".join(path.read_bytes() for path in (tmp_path / "paper").rglob("*.*"))
    assert b"127.0.0.1" not in exported and str(tmp_path).encode() not in exported
    methods = (tmp_path / "paper/methods.md").read_text(encoding="utf-8")
    assert "time constant of 0.0001 s" in methods and "2 seeds, from 0 on, which shared" in methods


def test_processes_and_a_cluster_give_what_one_process_gives(simulator, tmp_path, monkeypatch):
    monkeypatch.setenv("DASK_TEMPORARY_DIRECTORY", str(tmp_path))

    def per_seed(name, **options):
        procedure = Narma(**SMALL, seeds=2, over="g1=0:0.2:2", **options)
        folder = run_procedure(procedure, simulator, tmp_path / name)
        assert read_stages(folder / "g1-2-seed-1/readings.db")["table"].complete
        return read_result(folder)["details"]["per_seed"]

    in_turn = per_seed("in turn", workers=1)
    assert per_seed("processes", workers=2) == in_turn
    with LocalCluster(
        n_workers=1, threads_per_worker=2, processes=False, dashboard_address=None, **LOOPBACK
    ) as cluster:
        assert per_seed("cluster", scheduler=cluster.scheduler_address) == in_turn


@pytest.mark.parametrize("seeds", [2, 5])
def test_the_interval_holds_95_percent_of_further_runs(seeds):
    rng, held = np.random.default_rng(0), []
    for _ in range(600):
        *runs, further = rng.normal(0.3, 0.01, seeds + 1)
        results = [
            {"seed": seed, "metrics": {"test_r2": score}, "controls": {}, "details": {}}
            for seed, score in enumerate(runs)
        ]
        low, high = across_seeds(results).metrics["test_r2_interval"]
        held.append(low <= further <= high)
    assert np.mean(held) == pytest.approx(0.95, abs=0.025)


def test_a_seed_without_a_score_is_not_averaged_away():
    results = [
        {"seed": seed, "metrics": {"horizon_nrmse": error, "test_rmse": 1}}
        | {"controls": {}, "details": {}}
        for seed, error in enumerate([0.1, None])
    ]
    outcome = across_seeds(results)
    assert outcome.summary == ["Not every seed has a score."]
    assert "horizon_nrmse" not in outcome.metrics


def test_seeds_past_the_last_are_refused_before_a_run_exists(simulator, tmp_path):
    with pytest.raises(InputError, match="--seed must be"):
        run_procedure(Narma(**SMALL, seed=2**31 - 1, seeds=2), simulator, tmp_path / "run")
    assert not (tmp_path / "run").exists()
