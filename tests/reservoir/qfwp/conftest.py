import json

import pytest

from mesoq.procedures.runner import run_procedure


@pytest.fixture
def finish(tmp_path, monkeypatch):
    """Run a procedure in this process, and return its result.json, which must be strict JSON."""
    monkeypatch.chdir(tmp_path)

    def call(procedure, out="run", **options):
        folder = run_procedure(procedure, out=out, **options)
        return json.loads((folder / "result.json").read_bytes(), parse_constant=pytest.fail)

    return call
