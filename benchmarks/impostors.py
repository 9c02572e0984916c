"""Verdicts on samples that do not deserve them, and on one that does.

python -m benchmarks.impostors panel [SEEDS [MODE ...]]   how often an undeserved claim is made
python -m benchmarks.impostors steady [SEEDS]             whether another seed reverses a claim
python -m benchmarks.impostors power [SEEDS]              how often the wire beats `linear`

It fails if a claim is made too often, or too seldom.
"""

import re
import sys
from collections import Counter
from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
from scipy.signal import lfilter
from scipy.special import expit

from benchmarks.commands import data_folder
from mesoq.procedures.outcome import Outcome
from mesoq.procedures.verdict import judged
from mesoq.reservoir import study
from mesoq.reservoir.device.calibrated import CalibratedDevice
from mesoq.reservoir.device.patterns import PatternChoice
from mesoq.reservoir.device.probe import Probe
from mesoq.reservoir.readout.ridge import Split
from mesoq.reservoir.recordings import DEMO, find_recordings
from mesoq.reservoir.speech.cochleagram import cochleagrams
from mesoq.reservoir.speech.splits import make_splits
from mesoq.reservoir.study import Study
from mesoq.reservoir.task import Settings, Task
from mesoq.reservoir.temporal.narma import draw_narma
from mesoq.simulators import Wire

NOISE_E2_H, SWING_V = 0.002, 0.4
QUESTIONS = ("nonlinearity", "fine structure", "ordinary computing")
YES = re.compile(r"The sample('s [a-z ]+ helps| beats)")
MODES = {
    "resampled": {},
    "every": {"sampling": "every"},
    "trained": {"encoding": "trained"},
}
# Each is a function of two gate voltages and of random numbers near one, with the questions to
# which it may not get a yes. Shuffled labels go through the wire.
IMPOSTORS = {
    "dead": (lambda x, y, r: 0 * x, QUESTIONS),
    "linear": (lambda x, y, r: 3 * r[0] * x - r[1] * y, QUESTIONS),
    "classical": (
        lambda x, y, r: 4 * expit(8 * r[0] * x + 2 * y) * expit(6 * r[1] * y + 0.5) + x * y,
        QUESTIONS[1:],
    ),
    "sines": (lambda x, y, r: 0.3 * np.sin(50 * r[0] * x) + 0.3 * np.sin(50 * y), QUESTIONS[2:]),
    "shuffled": (None, QUESTIONS),
    "saturating": (lambda x, y, r: np.tanh(25 * r[0] * x + 18 * y), QUESTIONS[1:]),
    "rippled bowl": (
        lambda x, y, r: 40 * x * y + 20 * r[0] * x**2 + 0.01 * np.sin(50 * x) * np.sin(45 * y),
        QUESTIONS[1:],
    ),
    # It is linear, but each reading holds some of the one before.
    "lagging": (lambda x, y, r: lfilter([0.7], [1, -0.3], 3 * r[0] * x - y), QUESTIONS),
}


def sample(name, seed):
    conductance = IMPOSTORS.get(name, [None])[0]
    if conductance is None:
        return Probe.simulated(Wire(), SWING_V, NOISE_E2_H, seed)
    rng = np.random.default_rng(seed)
    factors = rng.uniform(0.7, 1.3, 2)
    return Probe(
        lambda stage, volts, how=None: rng.normal(10 + conductance(*volts.T, factors), NOISE_E2_H),
        lambda volts, rng: rng.permutation(len(volts)),
        np.zeros(2),
        np.full(2, SWING_V),
    )


@cache
def corpus(folder):
    clips = find_recordings(folder).clips
    labels = np.array([int(clip.label) for clip in clips])
    return clips, cochleagrams([clip.path for clip in clips]), labels


def held_out(inputs, targets, seed):
    """A third of the items test."""
    test, validation, *_ = np.split(
        np.random.default_rng(seed).permutation(len(targets)),
        [len(targets) // 3, len(targets) // 2],
    )
    return Task(inputs, targets, [Split(np.sort(test), [np.sort(validation)])])


def speech(seed):
    return held_out(*corpus(DEMO)[1:], seed)


def table(seed):
    """Rings about the origin, beside two columns that do not matter."""
    inputs = np.random.default_rng(seed).uniform(-1, 1, (900, 4))
    return held_out(inputs, (np.hypot(*inputs.T[:2]) // 0.45 % 2).astype(int), seed)


def series(seed, steps=2000):
    return draw_narma(10, steps, np.random.default_rng(seed)).task(12)


def speakers(seed):
    clips, images, labels = corpus(data_folder() / "fsdd")
    groups = np.unique([clip.speaker for clip in clips], return_inverse=True)[1]
    return Task(images, labels, make_splits(clips, "speakers", seed)[0], groups=groups)


TASKS = {"speech": cache(speech), "table": cache(table), "series": cache(series)}


def verdict(task, probe, seed, mode="resampled", nodes=100, max_patterns=1024):
    """The details of a run's verdict."""
    choice = PatternChoice(**MODES[mode], max_patterns=max_patterns, seed=seed)
    device = CalibratedDevice.prepare(probe, choice)
    losses = Study.of(task, Settings(choice, probe.gates, nodes, readings=8), device).losses()
    means = {name: loss.mean() for name, loss in losses.by_fit.items()}
    return judged(Outcome([], {}, details={"mean_loss": means}), [losses]).details


def undeserved(impostor, kind, mode, seed):
    """For each question that this run may not answer with yes, whether it does."""
    task = TASKS[kind](seed)
    if impostor == "shuffled":
        task = replace(task, targets=np.random.default_rng(seed).permutation(task.targets))
    sentences = verdict(task, sample(impostor, seed), seed, mode)["verdict"]
    return {question: bool(YES.match(sentences[question])) for question in IMPOSTORS[impostor][1]}


def panel(seeds=23, *modes):
    """Nine kinds of run for each seed, so 23 seeds give each impostor over 200."""
    passed = True
    for impostor in IMPOSTORS:
        made, cells = Counter(), list(product(TASKS, modes or MODES, range(seeds)))
        for kind, mode, seed in cells:
            claims = undeserved(impostor, kind, mode, seed)
            made.update(claims)
            for question in filter(claims.get, claims):
                print(f"  {impostor}, {kind}, {mode}, seed {seed}: {question}")
        print(f"{impostor}: undeserved claims in {len(cells)} runs: {dict(made)}", flush=True)
        passed &= max(made.values()) <= 0.06 * len(cells)
    return passed


def counted(title, verdicts):
    beats, loses = (Counter(n for v in verdicts for n in v[key]) for key in ("beats", "loses_to"))
    print(
        f"{title}, {len(verdicts)} seeds: beats {dict(beats)}; loses to {dict(loses)}", flush=True
    )
    for name in verdicts[0]["mean_loss"]:
        roots = np.sqrt([verdict["mean_loss"][name] for verdict in verdicts])
        if title.startswith("NARMA"):
            print(f"  {name}: NRMSE {roots.mean():.3g} ({roots.min():.3g} to {roots.max():.3g})")
    return beats, loses


def steady(seeds=20):
    tasks = {
        "NARMA2, 3,000 steps": lambda seed: draw_narma(2, 3000, np.random.default_rng(seed)).task(
            40
        ),
        **TASKS,
    }
    passed = True
    for title, task in tasks.items():
        runs = [verdict(task(n), sample("wire", n), n, max_patterns=4096) for n in range(seeds)]
        beats, loses = counted(title, runs)
        passed &= not beats & loses
    return passed


def power(seeds=20, *titles):
    """With the commands' defaults."""
    tasks = {
        "NARMA10": lambda seed: draw_narma(10, 40_000, np.random.default_rng(seed)).task(40),
        "NARMA2": lambda seed: draw_narma(2, 40_000, np.random.default_rng(seed)).task(40),
        "speakers": speakers,
    }
    passed = True
    for title in titles or tasks:
        runs = [
            verdict(tasks[title](n), sample("wire", n), n, nodes=0, max_patterns=4096)
            for n in range(seeds)
        ]
        passed &= counted(title, runs)[0]["linear"] >= 0.9 * seeds
    return passed


if __name__ == "__main__":
    parts, words = {"panel": panel, "steady": steady, "power": power}, sys.argv[1:]
    arguments = [*map(int, words[1:2]), *words[2:]]
    study.fit_rival = cache(study.fit_rival)  # a task's rivals are the same on every sample
    passed = [parts[name](*arguments) for name in words[:1] or parts]
    sys.exit(not all(passed))
