from tests.instruments.conftest import rig, simulator  # noqa: F401
