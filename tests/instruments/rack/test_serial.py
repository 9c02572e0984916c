"""The same rack behind serial ports, where a new session does not drop old replies."""

import os
import select
import socket
import sys
import threading
from contextlib import ExitStack, contextmanager

from tests.instruments.rig import SHORT_S, patterns


@contextmanager
def serial_port(server):
    """A pseudo-terminal that is wired to a virtual instrument."""
    import tty

    near, far = os.openpty()
    tty.setraw(far)
    done = threading.Event()

    def relay(connection):
        while not done.is_set():
            ready, _, _ = select.select([near, connection], [], [], 0.05)
            if near in ready:
                connection.sendall(os.read(near, 4096))
            if connection in ready:
                os.write(near, connection.recv(4096))

    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        thread = threading.Thread(target=relay, args=[connection])
        thread.start()
        try:
            yield f"ASRL{os.ttyname(far)}::INSTR"
        finally:
            done.set()
            thread.join()
            os.close(near)
            os.close(far)


if sys.platform == "linux":

    def test_a_serial_link_gets_back_in_step(rig):
        lab, volts = rig(terminals=2, timeout=SHORT_S), patterns(12)
        with ExitStack() as stack:
            for server in (lab.dac, lab.servers["lockin"]):
                lab.edit((server.address, stack.enter_context(serial_port(server))))
            with lab.open() as conductor:
                for n, name in enumerate(["dac", "lockin"]):
                    lab.inject("garbled", name, after=1 + n)
                    for _ in range(2):  # the second strikes the question that should resynchronise
                        lab.inject("late", name, after=5 + 3 * n)
                lab.assert_true(volts, conductor.measure(volts))
                assert conductor.instruments["dac"].visa_handle.baud_rate == 921600
        assert len(lab.dac.struck) == 3
        lab.assert_parked()

    def test_lists_use_no_binary_transfer_over_a_serial_port(rig):
        for model in ("sr830", "sr860"):
            lab, volts = rig(terminals=2, lockin=model, trigger_cable=True), patterns(8)
            respond, heard = lab.lockin.respond, set()
            lab.lockin.respond = lambda c, h=heard, r=respond: h.add(c.split()[0]) or r(c)
            with serial_port(lab.servers["lockin"]) as address:
                lab.edit((lab.servers["lockin"].address, address))
                with lab.open() as conductor:
                    if model == "sr860":
                        assert "cannot send its capture over RS-232" in conductor.problems()[0]
                    else:
                        lab.assert_true(volts, conductor.measure(volts))
                        assert heard & {"TRCA?", "TRCB?"} == {"TRCA?"}
