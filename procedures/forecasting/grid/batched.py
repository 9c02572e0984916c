"""A grid on the torch engine: its models train side by side."""

import time
from contextlib import suppress

import torch
from threadpoolctl import threadpool_limits

from mesoq.errors import Aborted, FaultError
from mesoq.procedures.forecasting.grid.ledger import Ledger
from mesoq.reservoir.qfwp.cells import Tick
from mesoq.reservoir.qfwp.together import train_together
from mesoq.simulators.engines.torch_engine import TorchEngine

MOST_AT_ONCE = 2048
MOST_POINTS_AT_ONCE = 50_000_000  # a cell takes some 70 bytes for each point of its series
SAVE_SECONDS = 30.0


def run_together(ledger: Ledger, meanwhile: Tick) -> None:
    """Finish every waiting job whose circuit is on the torch engine.

    ``meanwhile`` is called at every step: the pool's workers get their jobs from it.
    """
    jobs = ledger.jobs
    waiting = [index for index in ledger.waiting() if isinstance(jobs[index].circuit, TorchEngine)]
    waiting.sort(key=lambda index: jobs[index].task.window)  # those share a batch
    longest = max(len(job.task.series) for job in jobs)
    most = max(1, min(MOST_AT_ONCE, MOST_POINTS_AT_ONCE // longest))
    with threadpool_limits(1, user_api="blas"):  # NumPy's matrices are too small to share out
        for first in range(0, len(waiting), most):
            _finish(ledger, waiting[first : first + most], meanwhile)


def _finish(ledger: Ledger, indices: list[int], meanwhile: Tick) -> None:
    engine = ledger.jobs[indices[0]].circuit
    assert isinstance(engine, TorchEngine)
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
        meanwhile()
        ledger.advance(0)

    try:
        for n, trained in train_together(trainings, engine, tick):
            ledger.record(indices[n], trained)
    except torch.OutOfMemoryError as error:
        raise FaultError(f"{engine.device} ran out of memory; is it in use?") from error
    finally:
        save()
