"""Run many jobs here or on a Dask cluster, keeping what each has done in the run folder.

Workers only compute. Each slice of work comes back to this process, so they need no shared disk.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import (
    FIRST_COMPLETED,
    BrokenExecutor,
    CancelledError,
    Executor,
    Future,
    wait,
)
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from mesoq import __version__
from mesoq.errors import FaultError, InputError, MesoqError
from mesoq.procedures.forecasting.jobs import Job, work
from mesoq.reservoir.qfwp.progress import Progress, Trained
from mesoq.reservoir.qfwp.runners import is_compiled
from mesoq.simulators.compiled import thread_count

PATIENCE_SECONDS = 15
_IN_FLIGHT = 1024


class Ledger:
    """A checkpoint for each job that has begun; that of a finished job is its result."""

    def __init__(self, folder: Path, jobs: Sequence[Job], advance: Callable[[int], None]) -> None:
        folder.mkdir(exist_ok=True)
        self.folder, self.jobs, self.advance = folder, jobs, advance
        self.results: dict[int, Trained] = {}
        for index in range(len(jobs)):
            if (path := self._path(index, "result")).exists():
                self.results[index] = Trained.load(
                    path, jobs[index].architecture.size, jobs[index].recipe
                )
        advance(len(self.results))

    def waiting(self) -> list[int]:
        return [index for index in range(len(self.jobs)) if index not in self.results]

    def progress(self, index: int) -> Progress | None:
        return self.jobs[index].stored(self._path(index, "checkpoint"))

    def record(self, index: int, done: Progress | Trained) -> None:
        if isinstance(done, Trained):
            done.save(self._path(index, "result"))
            self._path(index, "checkpoint").unlink(missing_ok=True)
            self.results[index] = done
        else:
            done.save(self._path(index, "checkpoint"))
        self.advance(isinstance(done, Trained))

    def _path(self, index: int, kind: str) -> Path:
        return self.folder / f"{index}-{kind}.npz"


def run_here(ledger: Ledger, workers: int) -> None:
    """Compiled jobs go to one process for each core. Another engine has the machine to itself."""
    shared = [index for index in ledger.waiting() if is_compiled(ledger.jobs[index].circuit)]
    workers = min(workers or thread_count(), len(shared))
    if workers > 1:
        from joblib.externals.loky import ProcessPoolExecutor

        # Workers that lose this process to a crash end by themselves once idle.
        pool = ProcessPoolExecutor(workers, timeout=10, env={"OPENBLAS_NUM_THREADS": "1"})
        try:
            run_on(pool, ledger, shared, 2 * workers)
        finally:
            pool.shutdown(kill_workers=True)
    if any(hasattr(job.circuit, "forward_torch") for job in ledger.jobs):
        from mesoq.procedures.forecasting.batched import run_together

        run_together(ledger)
    for index in ledger.waiting():
        while index not in ledger.results:
            ledger.record(index, work(ledger.jobs[index], ledger.progress(index)))


def run_on(pool: Executor, ledger: Ledger, indices: list[int], most: int = _IN_FLIGHT) -> None:
    queue = indices[::-1]
    running: dict[Future[Progress | Trained], int] = {}
    while queue or running:
        try:
            while queue and len(running) < most:
                index = queue.pop()
                running[pool.submit(work, ledger.jobs[index], ledger.progress(index))] = index
            for future in wait(running, 0.2, FIRST_COMPLETED).done:
                index = running.pop(future)
                ledger.record(index, future.result())
                queue += [index] * (index not in ledger.results)
        except (BrokenExecutor, CancelledError) as error:
            raise FaultError(f"the workers were lost: {error!r}") from error
        ledger.advance(0)


@contextmanager
def cluster(address: str) -> Iterator[Any]:
    """A client of a scheduler that has workers, all with this version of mesoq."""
    if find_spec("distributed") is None:
        raise InputError('--scheduler needs Dask: run pip install ".[cluster]" in the clone')
    from distributed import Client

    # When the scheduler goes, the client logs tracebacks beside the one line that says so.
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)

    try:
        client = Client(address, timeout=PATIENCE_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        try:
            client.wait_for_workers(1, PATIENCE_SECONDS)
        except TimeoutError:
            raise InputError(f"the Dask scheduler at {address} has no workers") from None
        versions = client.run(lambda: __import__("mesoq").__version__, on_error="return")
        for worker, version in versions.items():
            if version != __version__ and not isinstance(version, OSError):  # or it has just left
                raise InputError(
                    f"the worker {worker} needs mesoq {__version__}, but has: {version}"
                )
        yield client


def run_on_cluster(client: Any, ledger: Ledger) -> None:
    """The scheduler hands a lost worker's slice to another."""
    try:
        run_on(client.get_executor(pure=False), ledger, ledger.waiting())
    except MesoqError:
        raise
    except Exception as error:  # Dask's errors share no base class
        raise FaultError(f"the work on the cluster failed: {error!r}") from error
