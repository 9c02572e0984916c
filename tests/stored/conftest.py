from tests.procedures.conftest import _fit_each_rival_once, _paint_each_file_once  # noqa: F401
