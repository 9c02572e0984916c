"""A procedure repeated along an axis."""

import numpy as np
import pytest

from mesoq.errors import Aborted, InputError
from mesoq.procedures.catalog import procedure_class
from mesoq.procedures.folder import read_result
from mesoq.procedures.listing import listed
from mesoq.procedures.monitor import Monitor
from mesoq.procedures.runner import resume_run, run_procedure
from mesoq.procedures.transport.characterize import Characterize
from mesoq.procedures.transport.sweep import Sweep
from mesoq.simulators import Wire
from tests.figures import watch_figures

LINE = np.outer(np.linspace(-0.4, 0.4, 21), [1, 0, 0, 0])


class StopsAt(Monitor):
    def __init__(self, words):
        self.words, self.heard = words, False

    def say(self, line):
        self.heard |= self.words in line

    def should_stop(self):
        return self.heard


def test_it_follows_the_field_and_resumes_where_it_stopped(simulator, tmp_path, monkeypatch):
    faults, folder = watch_figures(monkeypatch), tmp_path / "run"
    with pytest.raises(Aborted):
        procedure = Sweep(points=21, over="field=0:0.2:3")
        run_procedure(procedure, simulator, folder, monitor=StopsAt("field to 0.1 T"))
    first = (folder / "field-1/result.json").read_bytes()
    assert read_result(folder)["status"] == read_result(folder / "field-2")["status"] == "aborted"
    result = read_result(resume_run(folder))
    wanted = [Wire().conductance(LINE, field_T=field).std() for field in (0, 0.1, 0.2)]
    assert result["metrics"]["deviation_e2_h"] == pytest.approx(wanted, abs=0.003)
    assert result["metrics"]["field_T"] == [0, 0.1, 0.2]
    assert (folder / "field-1/result.json").read_bytes() == first
    assert " to " in listed({folder: result}, folder)[1][5]
    assert (folder / "over.pdf").is_file() and not faults
    assert list(folder.rglob("*.html")) == [folder / "report.html"]
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert "field-2, at 0.1 T" in page and read_result(folder / "field-2")["summary"][0] in page
    assert 'src="field-3/sweep.png"' in page and (folder / "field-3/sweep.png").is_file()


def test_a_gate_is_an_axis_too(simulator, tmp_path, capsys):
    folder = run_procedure(Sweep(points=21, over="g3=-0.5:0.5:2"), simulator, tmp_path / "run")
    wanted = [Wire().conductance(LINE + np.array([0, 0, v, 0])).std() for v in (-0.5, 0.5)]
    assert read_result(folder)["metrics"]["deviation_e2_h"] == pytest.approx(wanted, abs=0.003)
    run_procedure(Sweep(over="g3=0:0.5:2"), simulator, dry_run=True)
    assert "g2 stays at 0 V, g3 +0 to +0.5 V (now at 0)" in capsys.readouterr().out
    run_procedure(Characterize(over="g3=0.1:-0.2:2"), simulator, dry_run=True)
    assert "g3 -0.6 to +0.5 V (now at 0)" in capsys.readouterr().out  # with its swing of 0.4 V
    run_procedure(Sweep(over="field=0.3:0.1:2"), simulator, dry_run=True)
    assert "field +0.1 to +0.3 T (now at 0)" in capsys.readouterr().out
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert page.count(">g3 (V)</th>") == 2 and "G3" not in page.partition("<img")[0]


@pytest.mark.parametrize(
    ("name", "over", "cause"),
    [
        ("sweep", "field", "AXIS=START:STOP:COUNT"),
        ("sweep", "field=0:1", "AXIS=START:STOP:COUNT"),
        ("sweep", "field=0:1:2.5", "AXIS=START:STOP:COUNT"),
        ("sweep", "field=0:0,5:3", "AXIS=START:STOP:COUNT"),
        ("sweep", "field=0:nan:3", "AXIS=START:STOP:COUNT"),
        ("sweep", "field=0:1:5000", "1,000 values"),
        ("sweep", "field=1:1:3", "differ"),
        ("sweep", "pressure=0:1:3", "no axis 'pressure'"),
        ("sweep", "temperature=0:9000:3", "9000"),
        ("sweep", "g2=0:5:3", "outside the range of gate g2"),
        ("sweep", "g1=0:0.1:3", "both swept"),
    ],
)
def test_a_bad_axis_is_refused_before_a_run_exists(simulator, tmp_path, name, over, cause):
    with pytest.raises(InputError, match=cause):
        run_procedure(procedure_class(name)(over=over), simulator, tmp_path / "run")
    assert not (tmp_path / "run").exists()
