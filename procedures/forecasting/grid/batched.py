"""A grid on a GPU: its models and their digital controls train side by side."""

import time
from collections.abc import Callable, Sequence
from importlib.util import find_spec

from mesoq.errors import FaultError, InputError
from mesoq.procedures.forecasting.trainings import TrainingJob
from mesoq.reservoir.qfwp.architecture import Architecture
from mesoq.reservoir.qfwp.training import Training
from mesoq.simulators.engine import Engine

MOST_AT_ONCE = 2048
MOST_POINTS_AT_ONCE = 50_000_000  # a model takes some 40 bytes for each point of its series
SAVE_SECONDS = 30.0
_LARGEST_CIRCUIT = 4**10  # qubits read times 4^layers; preparing its tape takes some 20 s


def fits_gpu(engine: Engine, training: Training) -> bool:
    """Whether the engine has a GPU whose kernel takes this training."""
    if getattr(engine, "gpu", None) is None:
        return False
    if find_spec("numba_cuda") is None:
        raise InputError('a grid on a GPU needs numba-cuda; in the clone, run pip install ".[gpu]"')
    model = training.architecture
    is_scalar = type(model) is Architecture and model.features == model.outputs == 1
    return is_scalar and model.readout * 4**model.layers <= _LARGEST_CIRCUIT


def run_on_gpu(jobs: Sequence[TrainingJob], engine: Engine, advance: Callable[[int], None]) -> None:
    """Finish each waiting job that the engine's GPU takes, if it has one."""
    waiting = [job for job in jobs if not job.finished and fits_gpu(engine, job.training)]
    longest = max(len(job.training.examples.series) for job in jobs)
    most = max(1, min(MOST_AT_ONCE, MOST_POINTS_AT_ONCE // longest))
    for first in range(0, len(waiting), most):
        _together(waiting[first : first + most], engine, advance)


def _together(jobs: list[TrainingJob], engine: Engine, advance: Callable[[int], None]) -> None:
    from numba.cuda.cudadrv.driver import CudaAPIError

    from mesoq.reservoir.qfwp.gpu.trainer import train_together

    trainings = [job.resumed() for job in jobs]
    saved = time.monotonic()

    def save() -> None:
        for job, training in zip(jobs, trainings, strict=True):
            if not job.finished:
                job.keep(training.progress)

    def tick() -> None:
        nonlocal saved
        if time.monotonic() > saved + SAVE_SECONDS:
            save()
            saved = time.monotonic()
        advance(0)

    about, device = engine.describe(), getattr(engine, "gpu")  # noqa: B009 (only some engines)
    try:
        for n, trained in train_together(trainings, device, about.precision, tick):
            jobs[n].keep(trained)
            advance(1)
    except (CudaAPIError, ImportError) as error:  # the latter for a missing driver or compiler
        cause = " ".join(str(error).split())
        raise FaultError(f"training on the GPU {about.target} failed: {cause}") from error
    finally:
        save()
