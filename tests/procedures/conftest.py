from functools import partial

import pytest

from tests.instruments.conftest import rig as hasty_rig  # noqa: F401
from tests.instruments.conftest import simulator  # noqa: F401


@pytest.fixture
def rig(hasty_rig):  # noqa: F811
    """Starts virtual cryostats whose replies may be late, as they are on a busy computer."""
    return partial(hasty_rig, timeout=30)
