"""Run independent jobs on threads, on local processes or on a Dask cluster.

Workers only compute. Each slice of work comes back to this process, so they need no shared disk.
"""

import logging
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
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
from importlib.util import find_spec
from typing import Any, NamedTuple, Protocol

from mesoq import __version__
from mesoq.errors import Aborted, FaultError, InputError, MesoqError

PATIENCE_SECONDS = 15  # for a scheduler, and again for its first worker
_POLL_SECONDS = 0.1
_IDLE_SECONDS = 10  # after which a worker ends that has lost this process to a crash
_SLICES_ON_A_CLUSTER = 1024


class Job(Protocol):
    """Work in one or more slices. For processes and for Dask, it travels to the worker by value."""

    @property
    def finished(self) -> bool:
        """Whether no slice is left."""

    def work(self, poll: Callable[[], object]) -> Any:
        """Do a slice, in a worker. Call ``poll`` often: on a thread it raises to stop the job."""

    def keep(self, outcome: Any) -> None:
        """Take what a slice returned, in the process that runs the jobs."""


class Pool(NamedTuple):
    """Workers, how many slices they may hold at once, and the ``poll`` of `Job.work`."""

    executor: Executor
    room: int
    poll: Callable[[], object] = int


def run_jobs(jobs: Sequence[Job], pool: Pool, advance: Callable[[int], None]) -> None:
    """Finish the jobs, the first ones first. ``advance`` counts them, and may raise to stop."""
    waiting = [job for job in reversed(jobs) if not job.finished]
    running: dict[Future[Any], Job] = {}
    try:
        while waiting or running:
            while waiting and len(running) < pool.room:
                job = waiting.pop()
                running[pool.executor.submit(job.work, pool.poll)] = job
            for future in wait(running, _POLL_SECONDS, FIRST_COMPLETED).done:
                job = running.pop(future)
                job.keep(future.result())
                if job.finished:
                    advance(1)
                else:
                    waiting.append(job)
            advance(0)
    except (BrokenExecutor, CancelledError) as error:
        raise FaultError(f"the workers were lost: {error!r}") from error


@contextmanager
def thread_pool(workers: int) -> Iterator[Pool]:
    """Threads, for kernels and for engines that stay in this process. Leaving stops their jobs."""
    left = threading.Event()

    def poll() -> None:
        if left.is_set():
            raise Aborted("the run was stopped")

    with ThreadPoolExecutor(workers) as threads:
        try:
            yield Pool(threads, workers, poll)
        finally:
            left.set()


@contextmanager
def process_pool(workers: int) -> Iterator[Pool]:
    """So many local processes. One worker is a thread, which starts at once."""
    # Wine calls itself Windows 7, and its pipes act as those of Windows 8. Python then loses the
    # empty message that wakes a pool of processes, which waits for ever.
    if workers <= 1 or (sys.platform == "win32" and sys.getwindowsversion() < (6, 2)):
        with thread_pool(max(workers, 1)) as pool:
            yield pool
        return
    from joblib.externals.loky import ProcessPoolExecutor

    processes = ProcessPoolExecutor(
        workers, timeout=_IDLE_SECONDS, env={"OPENBLAS_NUM_THREADS": "1"}
    )
    try:
        yield Pool(processes, 2 * workers)
    finally:
        processes.shutdown(kill_workers=True)


@contextmanager
def dask_pool(address: str, say: Callable[[str], object]) -> Iterator[Pool]:
    """A scheduler's workers, all with this version of mesoq. A lost one's slice goes to another."""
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
        say(f"Dask workers at {address}: {len(versions)}")
        try:
            yield Pool(client.get_executor(pure=False), _SLICES_ON_A_CLUSTER)
        except MesoqError:
            raise
        except Exception as error:  # Dask's errors share no base class
            raise FaultError(f"the work on the cluster failed: {error!r}") from error
