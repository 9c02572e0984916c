"""A grid on a GPU: its models and their digital controls train side by side."""

import time
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec

from threadpoolctl import threadpool_limits

from mesoq.errors import Aborted, FaultError, InputError
from mesoq.procedures.forecasting.grid.jobs import Job
from mesoq.procedures.forecasting.grid.ledger import Ledger
from mesoq.simulators.engine import Engine

MOST_AT_ONCE = 2048
MOST_POINTS_AT_ONCE = 50_000_000  # a model takes some 40 bytes for each point of its series
SAVE_SECONDS = 30.0
_LARGEST_CIRCUIT = 4**10  # qubits read times 4^layers; preparing its tape takes some 20 s


def side_by_side(engine: Engine, jobs: Sequence[Job]) -> list[int]:
    """The indices of the jobs that the GPU's kernel takes. The others train one at a time."""
    if getattr(engine, "gpu", None) is None:
        return []
    if find_spec("numba_cuda") is None:
        raise InputError('a grid on a GPU needs numba-cuda; in the clone, run pip install ".[gpu]"')
    return [
        index
        for index, model in enumerate(job.architecture for job in jobs)
        if model.features == model.outputs == 1
        and model.readout * 4**model.layers <= _LARGEST_CIRCUIT
    ]


def run_on_gpu(ledger: Ledger, engine: Engine) -> None:
    """Finish each waiting job that the engine's GPU takes, if it has one."""
    waiting = [n for n in side_by_side(engine, ledger.jobs) if n not in ledger.results]
    longest = max(len(job.task.series) for job in ledger.jobs)
    most = max(1, min(MOST_AT_ONCE, MOST_POINTS_AT_ONCE // longest))
    for first in range(0, len(waiting), most):
        with threadpool_limits(1, "blas"):  # NumPy's matrices are too small to share out
            _finish(ledger, waiting[first : first + most], engine)


def _finish(ledger: Ledger, indices: list[int], engine: Engine) -> None:
    from numba.cuda.cudadrv.driver import CudaAPIError

    from mesoq.reservoir.qfwp.gpu.trainer import train_together

    trainings = [ledger.jobs[index].training(ledger.progress(index)) for index in indices]
    stored, saved = [training.progress for training in trainings], time.monotonic()

    def save() -> None:
        """All that moved on, even if a stop is pending."""
        for n, (index, training) in enumerate(zip(indices, trainings, strict=True)):
            if index not in ledger.results and training.progress is not stored[n]:
                stored[n] = training.progress
                with suppress(Aborted):
                    ledger.record(index, training.progress)

    def tick() -> None:
        nonlocal saved
        if time.monotonic() > saved + SAVE_SECONDS:
            save()
            saved = time.monotonic()
        ledger.advance(0)

    about, device = engine.describe(), getattr(engine, "gpu")  # noqa: B009 (only some engines)
    try:
        for n, trained in train_together(trainings, device, about.precision, tick):
            ledger.record(indices[n], trained)
    except (CudaAPIError, ImportError) as error:  # the latter for a missing driver or compiler
        cause = " ".join(str(error).split())
        raise FaultError(f"training on the GPU {about.target} failed: {cause}") from error
    finally:
        save()
