"""Each of these fails when QCoDeS or PyVISA changes a private part that mesoq relies on."""

import socket

import pytest
import pyvisa
import qcodes
from qcodes.instrument import Instrument, VisaInstrument
from qcodes.instrument_drivers.american_magnetics import AMIModel430
from qcodes.parameters import ManualParameter, Parameter

from mesoq.instruments.station import qcodes_internals as internals


class Curious(Instrument):
    def __init__(self, name):
        super().__init__(name)
        self.loader = internals.loading_station()
        self.connect_message()


class Broken(VisaInstrument):
    def __init__(self, name, **arguments):
        super().__init__(name, **arguments)
        raise RuntimeError


@pytest.fixture
def session():
    """A VISA session, and our own end of its socket."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"TCPIP::127.0.0.1::{server.getsockname()[1]}::SOCKET"
        handle = pyvisa.ResourceManager("@py").open_resource(address, read_termination="\n")
        with server.accept()[0] as peer, handle:
            yield handle, peer


def test_an_instrument_finds_the_station_that_loads_it():
    station = qcodes.Station(default=False)
    station.load_config(f"instruments: {{curious: {{type: {__name__}.Curious}}}}")
    curious = station.load_instrument("curious")
    assert curious.loader == (station, "curious")
    curious.close()
    assert internals.loading_station() is None


def test_a_parameter_that_answers_from_its_cache_is_recognised():
    assert internals.only_remembers(Parameter("blind", get_cmd=None, set_cmd=print))
    assert not internals.only_remembers(Parameter("asked", get_cmd=lambda: 1, set_cmd=print))
    assert not internals.only_remembers(ManualParameter("dummy"))


def test_an_unlisted_driver_is_silent_and_outlives_close_all(capsys):
    curious = internals.construct_unlisted(Curious, "curious", {})
    Instrument.close_all()
    assert not Instrument.exist("curious")
    assert "IDN" in curious.parameters
    assert capsys.readouterr().out == ""


def test_a_constructor_that_fails_leaves_no_session_open(session):
    handle, peer = session
    with pytest.raises(RuntimeError) as _kept_alive:
        internals.construct_unlisted(Broken, "broken", {"resource": handle, "device_clear": False})
    peer.settimeout(30)
    assert peer.recv(1) == b""


def test_every_message_is_intercepted_until_the_block_ends(session):
    (handle, peer), heard = session, []
    instrument = VisaInstrument("talker", resource=handle, device_clear=False)
    instrument.add_parameter("level", get_cmd="LEV?", set_cmd="LEV {}")
    peer.sendall(b"1\n2\n")

    def wrap(talk):
        return lambda *arguments: heard.append(talk.__name__) or talk(*arguments)

    with internals.intercepting(instrument, wrap):
        assert (instrument.level(), handle.query("LEV?")) == ("1", "2")
        handle.write_binary_values("LIST ", [0.0])
        assert instrument._RETRY_WRITE_ASK is False
    instrument.level(3)
    assert heard == ["ask_raw", "query", "write_raw", "query", "write_raw", "write_raw"]
    assert AMIModel430._RETRY_WRITE_ASK is True
    assert internals.socket_of(handle).getsockname() == peer.getpeername()
    instrument.close()
