import gc
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

pytest_plugins = ["tests.instruments.guard.watchers"]

# The tests run side by side, and idle BLAS threads would spin against them.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# As in the command. Collecting took two fifths of the time that a rack needs to open.
gc.set_threshold(50_000)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of public data sets."""
    if "MESOQ_DATA" not in os.environ:
        pytest.skip("MESOQ_DATA does not name the folder of public data sets")
    return Path(os.environ["MESOQ_DATA"]).resolve()


@pytest.fixture
def mesoq(tmp_path):
    """Run the real command in a fresh folder."""

    def call(*arguments, input=None, env=None):
        return subprocess.run(
            [sys.executable, "-P", "-m", "mesoq", *map(str, arguments)],
            cwd=tmp_path,
            input=input or "",
            env=os.environ | (env or {}),
            capture_output=True,
            text=True,
            timeout=600,
        )

    return call
