"""The record of live gates, against a broken station file, a clock, a cleaner and damage."""

import gc
import json
import os
import shutil
import struct
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import psutil
import pytest
import qcodes
from click.testing import CliRunner

from benchmarks.fault_stations import variant
from mesoq.cli import command_group
from mesoq.errors import Aborted, InputError
from mesoq.instruments import open_conductor, rack_status, request_park
from mesoq.instruments.guard import board, earlier, lock
from mesoq.instruments.guard.board import find_boards, record_files
from mesoq.instruments.guard.lifecycle import Presence
from mesoq.instruments.rack.addresses import wire
from mesoq.instruments.station.file import StationFile
from tests.instruments.guard.test_watcher import charge, command, leak_parks
from tests.instruments.rig import patterns, wait_for

SLIPS = {
    "a typo": lambda lab: lab.edit(("swing_V", "swing_v")),
    "no YAML": lambda lab: lab.edit(("instruments:", "instruments: [")),
    "an instrument renamed": lambda lab: lab.edit(("  dac:", "  qdac:")),
    "another address": lambda lab: lab.edit((lab.dac.address, lab.servers["fridge"].address)),
    "moved": lambda lab: lab.station.rename(lab.folder / "moved.yaml"),
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A lasting folder that the test may spoil."""
    monkeypatch.setenv(lock.FOLDER_VARIABLE, str(tmp_path / "lasting"))
    return lock.lasting_folder()


@pytest.mark.usefixtures("no_watcher")
@pytest.mark.parametrize("slip", SLIPS)
def test_park_and_status_need_no_station_file_that_parses(rig, monkeypatch, slip):
    lab = rig(on_exit="hold")
    lab.station = lab.station.rename(lab.folder / "station.yaml")
    monkeypatch.chdir(lab.folder)
    with lab.open() as conductor, ThreadPoolExecutor(1) as pool:
        batch = pool.submit(conductor.measure, patterns(1000) + 0.3)
        wait_for(lambda: lab.lockin.readings > 2)
        SLIPS[slip](lab)
        assert "In use by process" in command(lab, "status")
        parked = CliRunner().invoke(command_group(), ["park"])
        assert (parked.exit_code, "g1 is at 0 V" in parked.output) == (0, True)
        assert isinstance(batch.exception(60), Aborted)
    lab.assert_parked()


@pytest.mark.usefixtures("no_watcher")
def test_park_with_no_station_in_sight_does_not_pass_for_done(rig, tmp_path, monkeypatch):
    lab = rig()
    monkeypatch.chdir(tmp_path)
    with lab.open() as conductor:
        conductor.g1(0.1)
        refusal = CliRunner().invoke(command_group(), ["park"]).exception
        assert f"give --station {lab.station}" in str(refusal)
        assert request_park(shutil.copy(lab.station, tmp_path)) == {"g1": 0.0, "g2": 0.0}


@pytest.mark.usefixtures("no_watcher")
def test_park_lists_the_axes_and_status_does_not_call_watched_gates_held(rig):
    lab = rig(magnet=True, bias=True, on_exit="watch")
    listed = ["g1 is at 0 V.", "g2 is at 0 V.", "field is at 0.02 T.", "bias is at 0 V."]
    with lab.open() as conductor:
        conductor.ramp({"g1": 0.1, "bias": 2e-5, "field": 0.02})
        conductor.finish()
        wait_for(lambda: "are left where they stand: g1 at 0.1 V" in command(lab, "status"))
        assert "held" not in command(lab, "status").partition("\n")[2].lower()
        assert sorted(command(lab, "park").splitlines()[1:]) == sorted(listed)
    assert command(lab, "park").splitlines()[1:] == listed
    lab.inject("closed", "magnet")
    lab.give_up_soon_on("magnet")
    assert command(lab, "park").splitlines()[3:] == ["field was not read.", "bias is at 0 V."]


@pytest.mark.parametrize("step_s", [3.0, -3600.0])
def test_a_step_of_the_clock_changes_nothing(rig, monkeypatch, step_s):
    lab = rig(on_exit="watch")
    with lab.open() as conductor:
        conductor.g1(0.1)
        now, born = time.time, psutil.Process.create_time
        monkeypatch.setattr(time, "time", lambda: now() + step_s)
        monkeypatch.setattr(psutil.Process, "create_time", lambda self: born(self) + step_s)
        wait_for(lambda: charge().experiment.presence() is Presence.AWAKE)
        assert 0 <= rack_status(lab.station)[0].interlocks["fridge"][2] < 600
    assert "a watcher (process" in command(lab, "status")
    assert "g1 is at 0 V" in command(lab, "park")
    assert not lab.sample.volts.any()


@pytest.mark.usefixtures("no_watcher")
def test_nothing_of_a_rack_lies_in_the_temporary_folder(rig, tmp_path, monkeypatch, folder):
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    lab = rig()
    with lab.open() as conductor:
        conductor.g1(0.1)
        assert list(temporary.iterdir()) == []
        assert not lock._USUAL_FOLDER.is_relative_to("/tmp")
        for path in folder.glob("*.lock") if sys.platform != "win32" else ():
            path.unlink()  # as a cleaner of old files would, after a month
        with pytest.raises(InputError, match="in use by another"):
            open_conductor(lab.station, reuse=False)
    assert sys.platform == "win32" or list(folder.iterdir()) == []  # there, once it is unmapped


@pytest.mark.usefixtures("no_watcher")
@pytest.mark.skipif(sys.platform == "win32" or os.getuid(), reason="only root can give files away")
def test_another_accounts_leftovers_keep_nobody_from_the_rack(rig, folder):
    lab = rig()
    left = folder / f"{lock.digest(lab.dac.address)}.lock"
    left.touch()
    os.chown(left, 12345, 12345)
    with lab.open() as conductor:
        conductor.g1(0.1)
    lab.assert_parked()


@pytest.mark.skipif(sys.platform == "win32" or os.getuid(), reason="only root can give files away")
def test_another_accounts_charge_can_be_parked_but_its_code_is_never_run(rig):
    lab = rig(on_exit="watch")
    command(lab, "set", "g1", "0.1")
    os.chown(charge().path, 12345, 12345)
    with pytest.raises(InputError, match="cannot take them over: they are"):
        lab.open()
    assert "g1 is at 0 V" in command(lab, "park")
    lab.assert_parked()


def copy_of(charge, folder):
    """The board as a crash of the computer would leave it now, in another lasting folder."""
    folder.mkdir(exist_ok=True)
    for path in record_files(charge.path):
        shutil.copy(path, folder)
    return folder / charge.path.name


def leave_a_charge(lab, folder):
    with lab.open() as conductor:
        conductor.g1(0.1)
        conductor.stay()
        return copy_of(charge(), folder)


@pytest.mark.parametrize("requests", [bytes(24), b"x" * 24], ids=["sound", "damaged"])
def test_looking_never_moves_the_gates_of_a_charge_that_nobody_keeps(
    rig, caplog, monkeypatch, requests
):
    lab = rig()
    with lab.open() as conductor:
        conductor.g1(0.1)
        record = copy_of(charge(), lab.folder / "lasting")
    record.with_suffix(".requests").write_bytes(requests)
    monkeypatch.setenv(lock.FOLDER_VARIABLE, str(record.parent))
    seen = lab.turn_knob(1, 0.02)
    command(lab, "check")
    assert (len(lab.seen), "NOT WATCHED" in caplog.text) == (seen, True)
    narrower = variant(lab.station, "narrower.yaml", lambda init: init["gates"].pop("g1"))
    with open_conductor(narrower) as conductor, pytest.raises(InputError, match="lacks g1"):
        conductor.g2(0.01)


def test_a_write_that_could_not_be_recorded_replaces_no_charge(rig, monkeypatch):
    lab = rig(on_exit="watch")
    command(lab, "set", "g1", "0.1")
    monkeypatch.setattr(board, "_write", mock.Mock(side_effect=OSError("No space left")))
    with lab.open() as conductor, pytest.raises(InputError, match="would lose their watcher"):
        conductor.g2(0.1)
    leak_parks(lab)


DAMAGE = {
    "empty": lambda content: b"",
    "cut short": lambda content: content[:-20],
    "zeros": lambda content: bytes(len(content)),
    "a zeroed page": lambda content: bytes(4096) + content[4096:],
    "the turn": lambda content: b"\x07" + content[1:],
    "another limit": lambda content: content.replace(b'"max_step_V": 0.02', b'"max_step_V": 0.92'),
}


@pytest.mark.usefixtures("no_watcher")
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_record_is_named_and_never_read_as_nothing_live(rig, caplog, monkeypatch, damage):
    lab = rig()
    record = leave_a_charge(lab, lab.folder / "lasting")
    monkeypatch.setenv(lock.FOLDER_VARIABLE, str(record.parent))
    assert "NOT WATCHED" in command(lab, "status")
    gc.collect()  # Windows changes no file that is mapped
    record.write_bytes(DAMAGE[damage](record.read_bytes()))
    shown = command(lab, "status")
    assert (f"{record} is damaged" in shown, "Nothing to show" in shown) == (True, False)
    assert "g1 is at 0 V" in command(lab, "park")
    assert f"{record} is damaged" in caplog.text
    assert "is removed" not in command(rig(), "release")
    assert "is removed" in command(lab, "release")
    assert find_boards() == ([], [])


@pytest.mark.usefixtures("no_watcher")
@pytest.mark.parametrize(("days", "is_kept"), [(1, True), (31, False)])
def test_a_report_is_kept_for_a_month_and_a_charge_for_good(rig, monkeypatch, days, is_kept):
    tripped, live = rig(), rig()
    lasting = leave_a_charge(live, live.folder / "lasting").parent
    with tripped.open() as conductor:
        conductor.g1(0.1)
        board = find_boards()[0][-1]
        leak_parks(tripped)
        wait_for(lambda: not board.is_live and "parked" in [e.kind for e in board.events()])
        copy_of(board, lasting)
    monkeypatch.setenv(lock.FOLDER_VARIABLE, str(lasting))
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + days * 86400)
    assert ("tripped" in command(tripped, "status")) == is_kept
    assert "NOT WATCHED" in command(live, "status")


def test_a_conductor_that_qcodes_loaded_is_found_again_and_gives_way_to_an_edited_file(rig):
    lab = rig()
    station = qcodes.Station(config_file=str(lab.station), default=False)
    first = station.load_instrument("conductor", update_snapshot=False)
    first.g1(0.04)
    assert lab.open() is first
    with lab.edit(("operating_point_V: 0", "operating_point_V: 0.1")).open() as second:
        assert (second.operating_point[0], second.g1()) == (0.1, 0.04)
        second.g1(0.05)
    lab.assert_parked()


def test_a_second_file_may_name_the_instruments_and_channels_its_own_way(rig):
    lab = rig(on_exit="watch", one_client=True)
    command(lab, "set", "g1", "0.1")
    text = lab.station.read_text().replace("dac.ch01.dc_constant_V", "dac.plunger")
    alias = "  dac:\n    add_parameters: {plunger: {source: ch01.dc_constant_V}}\n"
    other = Path(lab.folder, "other.yaml")
    other.write_text(text.replace("  dac:\n", alias).replace("dac", "source"))
    command(variant(other, "other.yaml"), "set", "g1", "0.2")
    assert charge().about["station"] == str(other)
    leak_parks(lab)


def test_each_spelling_of_a_channel_is_one_wire():
    dac = {
        "type": "QDac2",
        "address": "TCPIP::127.0.0.1::5025::SOCKET",
        "parameters": {"ch02.dc_constant_V": {"alias": "level"}},
        "add_parameters": {"plunger": {"source": "ch02.dc_constant_V"}},
    }
    station = StationFile.of({"instruments": {"dac": dac}}, None)
    spellings = ["ch02.dc_constant_V", "channels[1].dc_constant_V", "plunger", "ch02.level"]
    wires = {wire(f"dac.{spelling}", station) for spelling in spellings}
    assert wires == {"TCPIP::127.0.0.1::5025::SOCKET ch02.dc_constant_V"}


def test_a_watcher_of_the_earlier_release_is_found_and_parked(rig, tmp_path, monkeypatch):
    """Its part is played here, on a board of its layout."""
    monkeypatch.setattr(earlier, "FOLDER", tmp_path)
    lab, board = rig(), tmp_path / "mesoq-rack-1-0123.board"
    about = {"resources": [lab.dac.address], "station": "", "gates": ["g1"], "pid": 0, "since": 0}
    numbers = struct.pack("16d", 0, 1, 0, 0, 0, 0, os.getpid(), *[0] * 9)
    texts = bytes(4 * 8192) + b'""'.ljust(2 * 8192, b"\0")
    gate = struct.pack("3d", 0.25, 0, 0)
    board.write_bytes(numbers + texts + gate + b"\n" + json.dumps(about).encode())
    (requests := board.with_suffix(".requests")).write_bytes(bytes(128))
    assert rack_status(lab.station) == []

    def answer():
        wait_for(lambda: any(requests.read_bytes()))
        with board.open("r+b") as file:
            file.seek(64)
            file.write(requests.read_bytes()[8:16])

    one_gate = variant(lab.station, "g1.yaml", lambda init: init["gates"].pop("g2"))
    held = lock.exclusive(tmp_path / f"mesoq-{lock.digest(lab.dac.address)}.lock", "")
    with held, ThreadPoolExecutor(1) as pool:
        assert f"a watcher (process {os.getpid()}) of an earlier" in command(lab, "status")
        with pytest.raises(InputError, match="earlier mesoq"):
            lab.open()
        pool.submit(answer)
        assert request_park(one_gate) == {"g1": 0.25}
