"""Run many jobs on a pool of workers.

Workers only compute. Each slice of work comes back to this process, so they need no shared disk.
"""

import sys
from collections.abc import Iterator
from concurrent.futures import (
    FIRST_COMPLETED,
    BrokenExecutor,
    CancelledError,
    Executor,
    Future,
    ThreadPoolExecutor,
    wait,
)
from contextlib import contextmanager

from mesoq.errors import FaultError
from mesoq.procedures.forecasting.grid.jobs import work
from mesoq.procedures.forecasting.grid.ledger import Ledger
from mesoq.reservoir.qfwp.progress import Progress, Trained
from mesoq.reservoir.qfwp.runners import is_compiled
from mesoq.simulators.compiled import thread_count


def run_here(ledger: Ledger, workers: int) -> None:
    """Finish the waiting jobs: compiled ones in ``workers`` processes, and others in this one."""
    shared = [index for index in ledger.waiting() if is_compiled(ledger.jobs[index].circuit)]
    workers = min(workers or thread_count(), len(shared))
    if workers > 1:
        with _local_pool(workers) as pool:
            serve(pool, ledger, shared, 2 * workers)
    for index in ledger.waiting():
        while index not in ledger.results:
            ledger.record(index, work(ledger.jobs[index], ledger.progress(index)))


@contextmanager
def _local_pool(workers: int) -> Iterator[Executor]:
    if sys.platform == "win32" and sys.getwindowsversion() < (6, 2):
        # This is Wine: it calls itself Windows 7, and its pipes act as those of Windows 8. Python
        # then loses the empty message that wakes a pool of processes, which waits for ever.
        with ThreadPoolExecutor(workers) as threads:
            try:
                yield threads
            finally:
                threads.shutdown(cancel_futures=True)
        return
    from joblib.externals.loky import ProcessPoolExecutor

    # Workers that lose this process to a crash end by themselves once idle.
    processes = ProcessPoolExecutor(workers, timeout=10, env={"OPENBLAS_NUM_THREADS": "1"})
    try:
        yield processes
    finally:
        processes.shutdown(kill_workers=True)


def serve(pool: Executor, ledger: Ledger, indices: list[int], most: int) -> None:
    """Finish these jobs on a pool, with at most ``most`` slices of them handed out at a time."""
    queue = indices[::-1]
    running: dict[Future[Progress | Trained], int] = {}
    try:
        while queue or running:
            while queue and len(running) < most:
                index = queue.pop()
                running[pool.submit(work, ledger.jobs[index], ledger.progress(index))] = index
            for future in wait(running, 0.2, FIRST_COMPLETED).done:
                index = running.pop(future)
                ledger.record(index, future.result())
                queue += [index] * (index not in ledger.results)
            ledger.advance(0)
    except (BrokenExecutor, CancelledError) as error:
        raise FaultError(f"the workers were lost: {error!r}") from error
