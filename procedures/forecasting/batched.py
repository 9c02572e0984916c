"""A grid on the torch engine: its models train side by side."""

import time
from contextlib import suppress

import torch

from mesoq.errors import Aborted, FaultError
from mesoq.procedures.forecasting.ledger import Ledger
from mesoq.reservoir.qfwp.together import train_together
from mesoq.simulators.engines.torch_engine import TorchEngine

MOST_AT_ONCE = 2048
SAVE_SECONDS = 30.0


def run_together(ledger: Ledger) -> None:
    """Finish every waiting job whose circuit is on the torch engine."""
    engines = {index: ledger.jobs[index].circuit for index in ledger.waiting()}
    waiting = [index for index, engine in engines.items() if isinstance(engine, TorchEngine)]
    waiting.sort(key=lambda index: ledger.jobs[index].task.window)  # those share a batch
    for first in range(0, len(waiting), MOST_AT_ONCE):
        chosen, engine = waiting[first : first + MOST_AT_ONCE], engines[waiting[first]]
        assert isinstance(engine, TorchEngine)
        _finish(ledger, chosen, engine)


def _finish(ledger: Ledger, indices: list[int], engine: TorchEngine) -> None:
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

    try:
        for n, trained in train_together(trainings, engine, tick):
            ledger.record(indices[n], trained)
    except torch.OutOfMemoryError as error:
        raise FaultError(f"{engine.device} ran out of memory; is it in use?") from error
    finally:
        save()
