"""What CUDA-Q gets wrong in silence, or ends the process for, must not reach a user."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

from mesoq.errors import FaultError, InputError
from mesoq.simulators.circuit import expectations
from mesoq.simulators.engine import Shape
from mesoq.simulators.engines import cudaq_circuit, cudaq_runtime
from mesoq.simulators.engines.cudaq_circuit import Noise
from mesoq.simulators.engines.cudaq_engine import CudaqEngine
from tests.simulators.engines.gpu import needs_gpu
from tests.simulators.engines.reference import noisy_expectations

DENSITY = "density-matrix-cpu"
NOISE = Noise(one_qubit=0.02, two_qubit=0.05, damping=0.03, readout=0.1)
X = np.array([0.4, -0.7])
THETA = np.random.default_rng(1).normal(size=(2, 2, 5))


@pytest.fixture
def cudaq():
    return cudaq_runtime.library()


def with_noise(theta, readout=4):
    return np.array(
        [noisy_expectations(*row, readout, NOISE) for row in zip(X, theta, strict=True)]
    )


def test_noise_is_the_stated_channels_and_the_light_cone_still_holds():
    engine = CudaqEngine(DENSITY, noise=NOISE)
    for readout in (2, 4):
        found = engine.expectations(X, THETA, readout)
        np.testing.assert_allclose(found, with_noise(THETA, readout), atol=1e-10)
    step = np.random.default_rng(2).normal(size=THETA.shape) * 1e-5
    slope = (with_noise(THETA + step) - with_noise(THETA - step)).sum() / 2
    assert np.vdot(engine.gradients(X, THETA, np.ones((2, 4)))[1], step) == pytest.approx(slope)


@pytest.mark.parametrize("target", [DENSITY, pytest.param("nvidia", marks=pytest.mark.gpu)])
def test_noise_with_shots(target):
    if target == "nvidia":
        needs_gpu("cudaq")
    found = CudaqEngine(target, shots=40_000, noise=NOISE).expectations(X, THETA)
    np.testing.assert_allclose(found, with_noise(THETA), atol=5 / 200)
    assert np.abs(found - expectations(X, THETA)).max() > 0.1


def test_shot_noise_has_its_true_size_and_follows_the_seed():
    rows = np.zeros(300), np.zeros((300, 1, 1)), 1
    values = CudaqEngine(shots=100, seed=5).expectations(*rows)
    assert values.std() == pytest.approx(0.1, rel=0.15)
    assert np.array_equal(values, CudaqEngine(shots=100, seed=5).expectations(*rows))
    assert not np.array_equal(values, CudaqEngine(shots=100, seed=6).expectations(*rows))


@pytest.mark.parametrize("target", ["ionq", "oqc", "quantinuum"])
def test_an_emulator_draws_new_shots_for_each_circuit(cudaq, target):
    x, theta = X[[0, 0]], THETA[[0, 0]]
    values = CudaqEngine(target, shots=10_000, emulate=True).expectations(x, theta)
    np.testing.assert_allclose(values, expectations(x, theta), atol=0.05)
    assert not np.array_equal(values[0], values[1])
    assert cudaq.get_target().name != target


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"target": "qpp"}, "'qpp' does not exist; use one of .*qpp-cpu"),
        ({"target": "stim"}, "cannot run rotations"),
        ({"target": "dynamics"}, "cannot run rotations"),
        ({"shots": 0}, "shots must be"),
        ({"shots": -1}, "shots must be"),
        ({"noise": NOISE}, "qpp-cpu ignores a noise model"),
        ({"target": "ionq", "emulate": True, "shots": 9, "noise": NOISE}, "ignores a noise"),
        ({"target": "ionq", "emulate": True}, "needs a number of shots"),
        ({"target": "ionq", "emulate": True, "options": {"machine": "x"}}, "use 'qpu'"),
        ({"options": {"option": "fp32"}}, "takes no options"),
        ({"options": {"emulate": True}}, "emulate belongs beside target"),
        ({"target": "nvidia", "options": {"option": "fp16"}}, "is one of fp32; fp64"),
        ({"emulate": True}, "only a processor can be emulated"),
        ({"target": "iqm", "emulate": True, "shots": 9}, "may contact a server"),
        ({"target": "quantinuum", "emulate": True, "options": {"project": "p"}}, "may contact"),
        *(({"target": t}, "needs an NVIDIA GPU") for t in ("nvidia", "tensornet", "tensornet-mps")),
    ],
)
def test_refusals_come_before_the_target_is_set(cudaq, monkeypatch, settings, cause):
    monkeypatch.setattr(cudaq, "set_target", lambda *_, **__: pytest.fail("the target was set"))
    monkeypatch.setattr(cudaq, "num_available_gpus", lambda: 0)
    with pytest.raises(InputError, match=cause):
        CudaqEngine(**settings)


def test_a_gpu_target_takes_double_precision_unless_told_otherwise(cudaq, monkeypatch):
    monkeypatch.setattr(cudaq, "num_available_gpus", lambda: 1)
    assert CudaqEngine("nvidia").target.options == {"option": "fp64"}
    assert CudaqEngine("nvidia").describe().precision == "fp64"
    assert CudaqEngine("nvidia", {"option": "mqpu, fp32"}).describe().precision == "fp32"
    with pytest.raises(InputError, match="shot by shot"):
        CudaqEngine("nvidia", noise=NOISE)


def test_a_state_too_large_for_memory_is_refused():
    assert CudaqEngine().circuits(Shape(5, 100, 4)) == (1, 80)
    with pytest.raises(InputError, match="at most 28 qubits, and 40 lie"):
        CudaqEngine().expectations([0], np.zeros((1, 2, 40)), 40)


def test_the_counted_circuits_are_the_ones_that_run(cudaq, monkeypatch):
    rows, observe = [], cudaq.observe
    monkeypatch.setattr(cudaq, "observe", lambda *a, **k: rows.extend(a[2]) or observe(*a, **k))
    CudaqEngine().gradients(X, THETA, np.ones((2, 1)))
    assert len(rows) == 2 * CudaqEngine().circuits(Shape(2, 5, 1))[1] == 2 * 2 * (2 + 1)


def test_huge_angles_keep_their_gradients():
    theta = np.full((1, 1, 1), 1e20)
    assert CudaqEngine().gradients([0], theta, [[1]])[1].item() == pytest.approx(-np.cos(1e20))


@pytest.mark.filterwarnings("ignore:set_noise is deprecated")
def test_noise_never_outlives_its_call(cudaq, monkeypatch):
    def failing(*_, noise_model):
        cudaq.set_noise(noise_model)
        raise RuntimeError("lost\nconnection")

    with monkeypatch.context() as patch:
        patch.setattr(cudaq, "observe", failing)
        with pytest.raises(FaultError, match=f"target {DENSITY}: lost connection"):
            CudaqEngine(DENSITY, noise=NOISE).expectations(X, THETA)
    assert cudaq.cudaq_runtime.get_noise() is None
    cudaq.set_noise(cudaq_circuit.noise_model(NOISE))  # as a user's own code might leave it
    found = CudaqEngine(DENSITY).expectations(X, THETA)
    np.testing.assert_allclose(found, expectations(X, THETA), atol=1e-10)


def test_engines_share_the_one_target_with_threads_and_with_the_user(cudaq):
    noisy, exact = CudaqEngine(DENSITY, noise=NOISE), CudaqEngine()
    with ThreadPoolExecutor(2) as pool:
        found = list(pool.map(lambda engine: engine.expectations(X, THETA), [exact, noisy] * 4))
    cudaq.set_target("qpp-cpu")
    found.extend([noisy.expectations(X, THETA), exact.expectations(X, THETA)][::-1])
    np.testing.assert_allclose(found, [expectations(X, THETA), with_noise(THETA)] * 5, atol=1e-10)


@pytest.mark.parametrize("shots", [None, 10])
def test_memory_stays_flat_over_thousands_of_circuits(shots):
    def after(calls):
        for _ in range(calls):
            CudaqEngine(shots=shots).expectations(np.zeros(40), np.ones((40, 1, 2)), 2)
        return psutil.Process().memory_info().rss

    before = after(20)
    assert after(100) - before < 4e6  # a kernel built anew in each call would add 40 MB


def test_the_process_survives_the_import_ended_threads_ctrl_c_and_a_fork():
    script = """
import multiprocessing, os, signal, sys, threading, time
from mesoq.errors import FaultError
from mesoq.simulators.engines.cudaq_engine import CudaqEngine
run = lambda layers: CudaqEngine().expectations([0], [[[0]] * layers], 1)
signal.signal(signal.SIGINT, signal.default_int_handler)
for _ in range(3):  # as the window's workers do
    worker = threading.Thread(target=run, args=[1])
    worker.start()
    worker.join()
run(1)
try:
    os.kill(os.getpid(), signal.SIGINT)
    time.sleep(60)
except KeyboardInterrupt:
    print("interrupted")
print(sys.argv[1:], multiprocessing.get_start_method(allow_none=True), flush=True)
if not os.fork():
    try:
        run(2)
    except FaultError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
"""
    arguments = ["my-target.csv", "--target", "tensornet", "--emulate"]
    done = subprocess.run(
        [sys.executable, "-P", "-c", script, *arguments],
        capture_output=True,
        text=True,
        timeout=120,
        env=os.environ | {"PYTHONWARNINGS": "ignore::DeprecationWarning"},
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.splitlines() == [
        "interrupted",
        f"{arguments} None",
        "CUDA-Q hangs in a forked process; start workers with the spawn method",
    ]


def test_a_missing_extra_names_the_install_command(monkeypatch):
    monkeypatch.setattr(cudaq_runtime, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r'pip install "\.\[cudaq\]"'):
        CudaqEngine()
