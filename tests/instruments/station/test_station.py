"""Station files as people type them, and as they mistype them."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest
import qcodes
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mesoq.errors import InputError
from mesoq.instruments import check_entry, find_station, open_conductor
from mesoq.instruments.station.file import PACKAGED
from tests.instruments.rig import ROOT, edit, patterns

SHIPPED = (ROOT / "station.yaml").read_text(encoding="utf-8")


def test_the_station_is_the_given_else_the_local_else_the_packaged(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert find_station().read_text(encoding="utf-8") == SHIPPED
    for name in ("station.yaml", "other.yaml"):
        (tmp_path / name).touch()
    assert find_station() == tmp_path / "station.yaml"
    assert find_station("other.yaml") == tmp_path / "other.yaml"
    with pytest.raises(InputError, match=r"gone\.yaml does not exist"):
        find_station("gone.yaml")


@pytest.mark.parametrize(
    "name", ["simulator", "five-gates", "qdac2-sr860", "gs200-sr830", "qdac2-dmm"]
)
def test_shipped_files_pass_the_check(name):
    _, found = check_entry(PACKAGED / f"{name}.yaml", "conductor")
    assert len(found.gates) == (5 if name == "five-gates" else 4)


@pytest.mark.parametrize("name", ["qdac2-sr860", "gs200-sr830", "qdac2-dmm"])
def test_a_racks_template_watches_and_its_optional_lines_are_valid(name, tmp_path):
    _, body = (PACKAGED / f"{name}.yaml").read_text(encoding="utf-8").split("instruments:\n", 1)
    (tmp_path / "all.yaml").write_text("instruments:\n" + re.sub(r"(?m)^( +)# ", r"\1", body))
    _, found = check_entry(tmp_path / "all.yaml", "conductor")
    assert (found.on_exit, "fridge" in found.interlocks) == ("watch", True)


def test_a_labs_other_entries_are_its_own_business(simulator):
    others = (
        "  source: {driver: some.module, type: Old}\n"
        "  meter-slow: {type: a.Meter, parameters: {x: {initial_value: 1}}, note: 2026-01-02}\n"
        "  spare:\n    type: a.Spare\n    init:\n"
        "  conductor:\n    parameters: {g1: {alias: plunger, label: Plunger}}\n"
    )
    edit(simulator, ("  conductor:\n", others), ("instruments:", "defaults: {a: 1}\ninstruments:"))
    with open_conductor(simulator) as conductor:
        assert conductor.plunger.label == "Plunger"
        assert "meter-slow" in json.dumps(conductor.station_snapshot(), default=str)


def test_the_shipped_sample_is_the_papers_with_its_noise(simulator):
    volts = patterns(20_000, 4)
    with open_conductor(simulator) as one, open_conductor(simulator) as other:
        assert (one.wire.modes, one.wire.impurities, one.wire.mean_free_path) == (30, 10, 100 / 3)
        first = one.measure(volts)
        assert np.std(first - one.wire.conductance(volts)) == pytest.approx(0.002, rel=0.03)
        np.testing.assert_array_equal(first, other.measure(volts))
        assert not np.array_equal(first, one.measure(volts))


def test_a_dephased_wire_draws_a_fresh_ensemble_from_the_seed(simulator):
    edit(simulator, ("# coherence_length: 100", "coherence_length: 100"), ("0.002", "0"))
    with open_conductor(simulator) as conductor:
        conductor.reseed(3)
        first = conductor.measure(np.zeros((4, 4)))
        conductor.reseed(3)
        np.testing.assert_array_equal(conductor.measure(np.zeros((4, 4))), first)
    assert len(set(first)) == 4


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_notepad_accents_exponents_and_dates(simulator, encoding):
    text = SHIPPED.replace("sample: simulated wire", "sample: Échantillon µ-3")
    text = text.replace("0.002 ", '"2e-3" ').replace("cooldown: none", "cooldown: 2026-05-04")
    simulator.write_bytes(text.replace("\n", "\r\n").encode(encoding))
    with open_conductor(simulator) as conductor:
        about = conductor.describe()
    assert (about["sample"], about["cooldown"]) == ("Échantillon µ-3", "2026-05-04")
    assert about["settings"]["noise_e2_h"] == 0.002


SLIPS = [
    ("noise_e2_h:", "noise_e2h:", r"noise_e2h is an unknown key \(did you mean noise_e2_h\?\)"),
    ("modes: 30", "modes:", "conductor.wire.modes has no value"),
    ("# coherence_length: 100", "coherence_length:", "coherence_length has no value"),
    ("# coherence_length: 100", "coherence_length: -1", "coherence_length must be"),
    ("modes: 30", "modes: 40", "mean_free_path must be at least modes - 1"),
    ("modes: 30", "modes: 30.5", "modes must be a whole number"),
    ("modes: 30", "modes: 100000000", "modes must be"),
    ("0.002 ", "-0.002 ", "noise_e2_h must be greater than or equal to 0"),
    ("0.002 ", ".nan ", "noise_e2_h must be a finite number"),
    ("0.002 ", "0,002 ", "noise_e2_h must be a plain number"),
    ("0.002 ", "true ", "noise_e2_h: must be a plain number"),
    ("swing_V: 0.4", "swing_V: 400 mV", "g1.swing_V must be a plain number, in the unit"),
    ("swing_V: 0.4", "swing_V: 1.4", "g1: operating_point_V 0 with swing_V 1.4 leaves range_V"),
    ("range_V: [-1, 1], ", "", "g1.range_V is missing"),
    ("range_V: [-1, 1]", "range_V: [1, -1]", r"must be \[lowest, highest\]"),
    ("g2:", "G1:", "differ only in letter case"),
    ("g2:", "measure:", "cannot be named measure"),
    ("g2:", "left gate:", "no valid name"),
    ("    init:", "    parameters: {g1: {initial_value: 0.5}}\n    init:", "initial_value"),
    ("    init:", "    parameters: {g1: {scale: 10}}\n    init:", "behind the guard"),
]
SLIPS_THAT_QCODES_MEETS_FIRST = [
    ("g2:", "g1:", "line 1.: the key 'g1' is given twice"),
    ("    init:", "    inti:", "inti is an unknown key"),
    ("instruments:", "instrument:", "did you mean instruments"),
    ("  conductor:", "  sample:", "no instrument is named conductor"),
    ("ScatteringConductor", "ScateringConductor", "cannot be imported"),
    ("mesoq.instruments.ScatteringConductor", "os.system", "not a kind of ConductorBackend"),
    ("ScatteringConductor", "ConductorBackend", "abstract"),
    ("modes: 30", "modes:\xa030", "holds a no-break space"),
    ("      wire:", "\twire:", "not valid YAML at line"),
    ("modes: 30", "modes: !!python/object/apply:os.getpid []", "not valid YAML"),
]


@pytest.mark.parametrize(("old", "new", "message"), SLIPS + SLIPS_THAT_QCODES_MEETS_FIRST)
def test_a_slip_is_named_in_one_line(simulator, old, new, message):
    with pytest.raises(InputError, match=message) as refusal:
        open_conductor(edit(simulator, (old, new)))
    assert str(refusal.value).startswith(str(simulator))
    assert "\n" not in str(refusal.value)
    if (old, new, message) in SLIPS:
        with pytest.raises(InputError, match=message):
            qcodes.Station(config_file=str(simulator), default=False).load_instrument("conductor")


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"- a list", "must be a block"),
        ("sample: é".encode("cp1252"), "save it as UTF-8"),
        (b"#" * 300_000, "at most 256 kB"),
        (b"[" * 100_000, "at most 20 levels"),
        (BOMB.encode(), "at most 50,000 values"),
        (b"instruments: &loop {a: *loop}", "at most 50,000 values"),
        (b"a: &a {x: 1}\nb: {<<: *a, y: 1, y: 2}", "'y' is given twice"),
    ],
    ids=range(8),
)
def test_what_is_no_station_is_refused(simulator, content, message):
    simulator.write_bytes(content)
    with pytest.raises(InputError, match=message):
        open_conductor(simulator)


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, len(SHIPPED)), st.integers(0, 12), st.text(":-[]{},&*!|>'\"#? \n\t.e1é\0"))
def test_any_damage_opens_or_is_refused_in_one_line(simulator, at, lost, typed):
    simulator.write_text(SHIPPED[:at] + typed + SHIPPED[at + lost :], encoding="utf-8")
    try:
        with open_conductor(simulator) as conductor:
            assert np.isfinite(conductor.measure([conductor.operating_point])).all()
    except InputError as refusal:
        assert "\n" not in str(refusal)


def test_a_simulator_loads_no_plotting_and_no_rack(simulator):
    script = (
        "import sys; from mesoq.instruments import open_conductor; open_conductor(sys.argv[1]);"
        "print([m for m in sys.modules if m.startswith(('matplotlib', 'mesoq.instruments.rack',"
        "'qcodes_contrib', 'qcodes.instrument_drivers.'))])"
    )
    assert subprocess.check_output([sys.executable, "-P", "-c", script, simulator]).strip() == b"[]"
