"""QCoDeS logs a traceback before it raises. mesoq says the same in one line."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def quiet_qcodes() -> Iterator[None]:
    logger = logging.getLogger("qcodes")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)
