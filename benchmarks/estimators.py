"""The estimators beside tuned peers: python -m benchmarks.estimators [tables | narma | rows]"""

import sys
import time

import numpy as np
from reservoirpy.nodes import Ridge
from sklearn import datasets
from sklearn.base import is_classifier
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold, cross_val_score
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import SVC, SVR

from benchmarks.echo_state import narma, network, standardised, tuned_settings
from benchmarks.timing import best_of
from mesoq.reservoir import ConductorClassifier, ConductorRegressor


def tables():
    """Five folds of three public tables. The machine is tuned inside each training part."""
    grid = {"scale": [StandardScaler(), MinMaxScaler()], "svm__C": [1, 10, 100]}
    grid["svm__gamma"] = ["scale", 0.01, 0.1]
    for name, ours, machine in (
        ("wine", ConductorClassifier(), SVC()),
        ("diabetes", ConductorRegressor(), SVR()),
        ("digits", ConductorClassifier(), SVC()),
    ):
        X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        folds = (StratifiedKFold if is_classifier(ours) else KFold)(5, shuffle=True, random_state=0)
        theirs = GridSearchCV(Pipeline([("scale", None), ("svm", machine)]), grid, cv=3)
        scores = [cross_val_score(model, X, y, cv=folds).mean() for model in (ours, theirs)]
        print(f"{name}: {scores[0]:.4f}; tuned support-vector machine {scores[1]:.4f}", flush=True)


def narma10():
    """Fitting and predicting. Only our time includes the tuning."""
    series, split, errors = narma(10, 0), 20_000, {}
    u, y = standardised(series.inputs, split), series.targets[:, None]
    start = time.process_time()
    settings = tuned_settings(series.inputs, series.targets, split)
    tuning = time.process_time() - start
    units = ConductorRegressor(window=40).fit(u[:split], y[:split]).readings_per_item_

    def ours():
        errors["mesoq"] = ConductorRegressor(window=40).fit(u[:split], y[:split]).predict(u[split:])

    def theirs(name, connectivity):
        model = network(units, settings, 0, connectivity) >> Ridge(ridge=1e-8)
        errors[name] = model.fit(u[:split], y[:split], warmup=100).run(u[split:])

    calls = ours, lambda: theirs("10 links a unit", None), lambda: theirs("its default links", 0.1)
    walls, cpus = (best_of(2, *calls, clock=own) for own in (time.perf_counter, time.process_time))
    print(f"NARMA10 with {units} weights; tuning ReservoirPy took {tuning:.0f} s of CPU time more")
    for (name, predicted), wall, cpu in zip(errors.items(), walls, cpus, strict=True):
        nrmse = np.sqrt(np.mean((predicted - y[split:]) ** 2)) / y[split:].std()
        print(
            f"  {name:18} NRMSE {nrmse:.4f} in {wall:.2f} s ({cpu:.2f} s of CPU time)", flush=True
        )


def rows():
    """Ten times the rows of a table."""
    X, y = datasets.make_friedman1(50_000, noise=0.5, random_state=0)
    calls = [
        lambda n=n: ConductorRegressor().fit(X[:n], y[:n]).predict(X[:n]) for n in (5000, 50_000)
    ]
    few, many = best_of(2, *calls, clock=time.process_time)
    print(f"5,000 rows: {few:.1f} s of CPU time; 50,000 rows: {many:.1f} s, {many / few:.1f} times")


if __name__ == "__main__":
    parts = {"tables": tables, "narma": narma10, "rows": rows}
    for part in sys.argv[1:] or parts:
        parts[part]()
