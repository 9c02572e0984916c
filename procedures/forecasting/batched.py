"""A grid on the torch engine: its models train side by side, an epoch at a time."""

import time
from contextlib import suppress

import torch

from mesoq.errors import Aborted, FaultError
from mesoq.procedures.forecasting.ledger import Ledger
from mesoq.reservoir.qfwp.together import advance_together
from mesoq.reservoir.qfwp.training import Training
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
        trainings = {index: ledger.jobs[index].training(ledger.progress(index)) for index in chosen}
        saved = time.monotonic()
        try:
            while not all(training.finished for training in trainings.values()):
                advance_together(list(trainings.values()), engine, lambda: ledger.advance(0))
                if time.monotonic() > saved + SAVE_SECONDS:
                    _record(ledger, trainings)
                    saved = time.monotonic()
        except torch.OutOfMemoryError as error:
            raise FaultError(f"{engine.device} ran out of memory; is it in use?") from error
        finally:
            _record(ledger, trainings)
        ledger.advance(0)


def _record(ledger: Ledger, trainings: dict[int, Training]) -> None:
    """Checkpoints first, for they need no engine, and all of them even if a stop is pending."""
    for index, training in trainings.items():
        if index not in ledger.results:
            with suppress(Aborted):
                ledger.record(index, training.progress)
    for index, training in trainings.items():
        if training.finished and index not in ledger.results:
            ledger.record(index, training.result())
