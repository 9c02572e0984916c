import shutil
from contextlib import ExitStack
from itertools import count

import pytest

from tests.instruments.rig import ROOT, Rig


@pytest.fixture
def rig(tmp_path):
    """Starts virtual cryostats, and stops them after the test."""
    numbers = count()
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(
            Rig(tmp_path / f"rig{next(numbers)}", **options)
        )


@pytest.fixture
def simulator(tmp_path):
    """A copy of the shipped station."""
    return shutil.copy(ROOT / "station.yaml", tmp_path / "simulator.yaml")
