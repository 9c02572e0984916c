"""Run a study's jobs on a Dask cluster."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from mesoq import __version__
from mesoq.errors import FaultError, InputError, MesoqError
from mesoq.procedures.forecasting.grid.ledger import Ledger
from mesoq.procedures.forecasting.grid.pool import serve

PATIENCE_SECONDS = 15
_IN_FLIGHT = 1024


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
    """Finish the waiting jobs there. The scheduler hands a lost worker's slice to another."""
    try:
        serve(client.get_executor(pure=False), ledger, ledger.waiting(), _IN_FLIGHT)
    except MesoqError:
        raise
    except Exception as error:  # Dask's errors share no base class
        raise FaultError(f"the work on the cluster failed: {error!r}") from error
