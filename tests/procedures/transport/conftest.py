import json
from itertools import count
from pathlib import Path

import pytest

from mesoq.procedures.catalog import procedure_class
from mesoq.procedures.runner import run_procedure

STATION = Path(__file__).parents[3] / "station.yaml"


@pytest.fixture
def station(tmp_path):
    """Writes the shipped station with some of its text replaced."""
    numbers = count()

    def write(*changes):
        text = STATION.read_text(encoding="utf-8")
        for old, new in changes:
            assert old in text
            text = text.replace(old, new)
        path = tmp_path / f"station{next(numbers)}.yaml"
        path.write_text(text, encoding="utf-8")
        return path

    return write


@pytest.fixture
def run(tmp_path):
    """Runs a procedure in this process; the result gains its ``folder``."""
    numbers = count()

    def call(name, station=STATION, **settings):
        out = tmp_path / f"run{next(numbers)}"
        run_procedure(procedure_class(name)(**settings), station, out, yes=True)
        return json.loads((out / "result.json").read_bytes()) | {"folder": out}

    return call
