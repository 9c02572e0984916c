"""The control `software` beside scikit-learn's usual models: python -m benchmarks.software

Each peer has its default settings and the same splits. The best of them is picked on the test
items, which flatters it. Scores are accuracies, or R^2.
"""

import sys
import time
import warnings

import numpy as np
from sklearn import datasets, ensemble, linear_model, neighbors, neural_network, svm
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from mesoq.reservoir.rivals import fit_rival
from mesoq.reservoir.tabular.examples import Examples

CLASSIFIERS = (
    linear_model.LogisticRegression,
    svm.SVC,
    neighbors.KNeighborsClassifier,
    ensemble.RandomForestClassifier,
    ensemble.HistGradientBoostingClassifier,
    neural_network.MLPClassifier,
)
REGRESSORS = (
    linear_model.RidgeCV,
    svm.SVR,
    neighbors.KNeighborsRegressor,
    ensemble.RandomForestRegressor,
    ensemble.HistGradientBoostingRegressor,
)


def disc(rows=2000):
    """Two of thirty columns matter."""
    inputs = np.random.default_rng(0).uniform(-1, 1, (rows, 30))
    return inputs, (inputs[:, 0] ** 2 + inputs[:, 1] ** 2 < 0.64).astype(int)


def channel(rows=3000):
    """A nearly linear channel with echoes, whose symbols are wanted back."""
    rng = np.random.default_rng(0)
    symbols = rng.integers(4, size=rows)
    echoed = np.convolve(2 * symbols - 3, [1, 0.18, -0.1, 0.09, -0.05])[:rows]
    received = echoed + 0.01 * echoed**2 + rng.normal(0, 0.1, rows)
    return np.column_stack([np.roll(received, lag) for lag in range(10)]), symbols


def rules(rows=2500):
    """Thresholds on skewed columns and on codes, with one label in twenty wrong."""
    rng = np.random.default_rng(0)
    inputs = np.column_stack([rng.lognormal(0, 1.5, (rows, 5)), rng.integers(6, size=(rows, 3))])
    label = np.where(inputs[:, 5] % 2, inputs[:, 0] > 1, inputs[:, 1] < inputs[:, 2])
    return inputs, (label ^ (rng.random(rows) < 0.05)).astype(int)


TABLES = {
    "iris": lambda: datasets.load_iris(return_X_y=True),
    "wine": lambda: datasets.load_wine(return_X_y=True),
    "breast cancer": lambda: datasets.load_breast_cancer(return_X_y=True),
    "small images": lambda: datasets.load_digits(return_X_y=True),
    "diabetes": lambda: datasets.load_diabetes(return_X_y=True),
    "disc in 30 columns": disc,
    "channel": channel,
    "rules": rules,
    "clusters": lambda: datasets.make_classification(
        2500, 25, n_informative=6, n_clusters_per_class=4, random_state=0
    ),
    "Friedman's first": lambda: datasets.make_friedman1(2500, noise=1.0, random_state=0),
}


def table(name):
    inputs, targets = TABLES[name]()
    targets = targets[:, None] if name in ("diabetes", "Friedman's first") else targets
    return Examples(inputs, targets, np.zeros(1, int)).task(
        0, "folds" if len(targets) <= 1000 else "holdout"
    )


def score(task, answers):
    return 1 - task.losses(answers).mean()


def peer_score(task, kind):
    answers = []
    for split in task.splits:
        rows = task.training(split)
        seeded = {"random_state": 0} if "random_state" in kind().get_params() else {}
        model = make_pipeline(StandardScaler(), kind(**seeded))
        model.fit(task.inputs[rows], task.targets[rows].ravel())
        answers.append(model.predict(task.inputs[split.test]))
    return score(task, np.concatenate(answers).reshape(task.targets[task.tested].shape))


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Stochastic Optimizer")
    for name in sys.argv[1:] or TABLES:
        task, start = table(name), time.process_time()
        linear, software = (fit_rival(control, task) for control in ("linear", "software"))
        seconds = time.process_time() - start
        peers = {
            k.__name__: peer_score(task, k) for k in (CLASSIFIERS if task.classes else REGRESSORS)
        }
        best = max(peers, key=peers.get)
        print(
            f"{name}: software {score(task, software.test):.1%} ({software.description}); "
            f"{best} {peers[best]:.1%}; linear {score(task, linear.test):.1%}, and the linear peer "
            f"{next(iter(peers.values())):.1%}; {seconds:.1f} s of CPU",
            flush=True,
        )
