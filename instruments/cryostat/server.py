"""One virtual instrument on a loopback socket."""

import random
import socket
import struct
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from mesoq.instruments.cryostat.faults import REPLY_FAULTS
from mesoq.instruments.cryostat.sources import Device

_LONGEST_LINE = 4096
_GREETING = "Welcome. Type HELP for a list of commands."


class Server:
    def __init__(self, device: Device, seed: str, after_reply: Callable[[], None]) -> None:
        self.device, self._after_reply = device, after_reply
        self.faults: deque[str] = deque()  # each strikes one of the next replies
        self.struck: list[str] = []
        self.writes: deque[str] = deque(maxlen=10_000)  # the latest commands that were no queries
        self.silent = self.greets = False
        self._random = random.Random(seed)
        self._busy = threading.Lock()  # an instrument does one thing at a time
        self._connections: set[socket.socket] = set()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    @property
    def address(self) -> str:
        return f"TCPIP::127.0.0.1::{self.port}::SOCKET"

    def close(self) -> None:
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.hang_up()

    def hang_up(self) -> None:
        for connection in list(self._connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                connection, _ = self._listener.accept()
                self._connections.add(connection)
                threading.Thread(target=self._serve, args=(connection,), daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        with suppress(OSError), connection, connection.makefile("rb") as lines:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self.greets:
                self._send(connection, _GREETING.encode())
            while line := lines.readline(_LONGEST_LINE):
                with self._busy:
                    for command in line.decode("ascii", "replace").upper().split(";"):
                        self._obey(connection, command.strip())
        self._connections.discard(connection)

    def _obey(self, connection: socket.socket, command: str) -> None:
        if self.silent or not command:
            return
        if "?" not in command:
            self.writes.append(command)
        reply = None
        with suppress(ValueError, LookupError):  # a real one would set an error bit, and be silent
            reply = self.device.identity if command == "*IDN?" else self.device.respond(command)
        if reply is not None:
            self._reply(connection, reply.encode())
            self._after_reply()

    def _reply(self, connection: socket.socket, reply: bytes) -> None:
        options = self.device.sample.options
        fault = self.faults.popleft() if self.faults else None
        if not fault and self._random.random() < options.fault_rate:
            fault = self._random.choice(REPLY_FAULTS)
        if fault:
            self.struck.append(fault)
        if fault == "late":
            time.sleep(1.3 * options.timeout)
        elif fault == "garbled":
            at = self._random.randrange(len(reply))
            reply = reply[:at] + self._random.choice([b"\xfe", b"#", b"\x00?"]) + reply[at + 1 :]
        elif fault == "greeting":
            self._send(connection, _GREETING.encode())
        elif fault == "reset":
            linger = struct.pack("HH" if sys.platform == "win32" else "ii", 1, 0)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
            raise ConnectionResetError
        if fault != "dropped":
            self._send(connection, reply)

    def _send(self, connection: socket.socket, line: bytes) -> None:
        connection.sendall(line + self.device.terminator.encode())
