"""Run many jobs on a pool of workers.

Workers only compute. Each slice of work comes back to this process, so they need no shared disk.
"""

from collections.abc import Collection, Iterator
from concurrent.futures import (
    FIRST_COMPLETED,
    BrokenExecutor,
    CancelledError,
    Executor,
    Future,
    wait,
)
from contextlib import ExitStack

from mesoq.errors import FaultError
from mesoq.procedures.forecasting.grid.jobs import work
from mesoq.procedures.forecasting.grid.ledger import Ledger
from mesoq.reservoir.qfwp.progress import Progress, Trained
from mesoq.reservoir.qfwp.runners import is_compiled
from mesoq.simulators.compiled import thread_count

Serving = Iterator[Collection[Future[Progress | Trained]]]


def run_here(ledger: Ledger, workers: int) -> None:
    """Compiled jobs go to one process for each core, and torch trains its own meanwhile."""
    shared = [index for index in ledger.waiting() if is_compiled(ledger.jobs[index].circuit)]
    workers = min(workers or thread_count(), len(shared))
    with ExitStack() as stack:
        serving: Serving = iter(())
        if workers > 1:
            from joblib.externals.loky import ProcessPoolExecutor

            # Workers that lose this process to a crash end by themselves once idle.
            pool = ProcessPoolExecutor(workers, timeout=10, env={"OPENBLAS_NUM_THREADS": "1"})
            stack.callback(pool.shutdown, kill_workers=True)
            serving = serve(pool, ledger, shared, 2 * workers)
        if any(hasattr(job.circuit, "forward_torch") for job in ledger.jobs):
            from mesoq.procedures.forecasting.grid.batched import run_together

            run_together(ledger, meanwhile=lambda: next(serving, None))
        wait_out(serving)
    for index in ledger.waiting():
        while index not in ledger.results:
            ledger.record(index, work(ledger.jobs[index], ledger.progress(index)))


def serve(pool: Executor, ledger: Ledger, indices: list[int], most: int) -> Serving:
    """Each turn records what came back, hands out more, and yields what runs. It never waits."""
    queue = indices[::-1]
    running: dict[Future[Progress | Trained], int] = {}
    while queue or running:
        try:
            for future in [future for future in running if future.done()]:
                index = running.pop(future)
                ledger.record(index, future.result())
                queue += [index] * (index not in ledger.results)
            while queue and len(running) < most:
                index = queue.pop()
                running[pool.submit(work, ledger.jobs[index], ledger.progress(index))] = index
        except (BrokenExecutor, CancelledError) as error:
            raise FaultError(f"the workers were lost: {error!r}") from error
        ledger.advance(0)
        yield running


def wait_out(serving: Serving) -> None:
    for running in serving:
        wait(running, 0.2, FIRST_COMPLETED)
