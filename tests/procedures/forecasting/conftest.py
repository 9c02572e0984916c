from tests.reservoir.qfwp.conftest import finish  # noqa: F401
