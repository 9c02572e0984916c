"""A virtual instrument on VXI-11, by itself or behind a gateway to a GPIB bus."""

import io
import struct
import threading
import time
from collections import defaultdict, deque
from contextlib import nullcontext
from socket import socket
from typing import Any

from mesoq.instruments.cryostat.server import Server

_CREATE_LINK = 10
_WRITE = 11
_READ = 12
_SERIAL_POLL = 13
_CLEAR = 15
_LAST_FRAGMENT = 1 << 31
_TIMED_OUT = 15
_COUNT_REACHED = 1
_END_OF_MESSAGE = 4
_MESSAGE_AVAILABLE = 1 << 4
_LONGEST_WRITE = 1 << 20


class Vxi11Server(Server):
    """A write is acknowledged once it has arrived, and a reply waits until it is fetched.

    On a ``bus`` one instrument talks at a time, and a read of one that has nothing to say holds
    the bus for its whole timeout. Its clients then share one queue of replies.
    """

    def __init__(self, *arguments: Any, bus: "threading.Lock | None") -> None:
        self._bus = bus
        self._queues: defaultdict[object, deque[bytes]] = defaultdict(deque)
        super().__init__(*arguments)
        self._busy = bus or self._busy

    @property
    def address(self) -> str:
        """Its VISA address, with the port, so that no port mapper is asked."""
        return f"TCPIP::127.0.0.1,{self.port}::{'gpib0,1' if self._bus else 'inst0'}::INSTR"

    def _converse(self, connection: socket, stream: io.BufferedIOBase) -> None:
        while header := stream.read(4):
            call = stream.read(int.from_bytes(header) & ~_LAST_FRAGMENT)
            if self.silent and not self._bus:
                continue
            number, procedure = struct.unpack_from(">I16xI", call)
            # The header says that the call was accepted, with no authentication.
            reply = _words(number, 1, 0, 0, 0, 0) + self._call(connection, procedure, call[40:])
            connection.sendall(_words(_LAST_FRAGMENT | len(reply)) + reply)

    def _call(self, connection: socket, procedure: int, arguments: bytes) -> bytes:
        """The result of one remote procedure. Its first word is the error."""
        replies = self._replies(connection)
        if procedure == _CREATE_LINK:
            return _words(0, 1, 0, _LONGEST_WRITE)
        if procedure == _WRITE:
            size = int.from_bytes(arguments[16:20])
            self._listen(connection, io.BytesIO(arguments[20 : 20 + size]))
            return _words(0, size)
        with self._bus or nullcontext():
            if procedure == _READ:
                return self._read(replies, *struct.unpack_from(">4xII", arguments))
            if procedure == _SERIAL_POLL:
                is_flagged = replies and self.device.flags_replies
                return _words(0, _MESSAGE_AVAILABLE if is_flagged else 0)
            if procedure == _CLEAR:
                replies.clear()
        return _words(0)

    def _read(self, replies: deque[bytes], most: int, timeout_ms: int) -> bytes:
        if not replies:
            time.sleep(timeout_ms / 1000)
            return _words(_TIMED_OUT, 0, 0)
        message = replies.popleft()
        part = message[:most]
        if rest := message[most:]:
            replies.appendleft(rest)
        padding = bytes(-len(part) % 4)
        return _words(0, _COUNT_REACHED if rest else _END_OF_MESSAGE, len(part)) + part + padding

    def _replies(self, connection: socket) -> deque[bytes]:
        return self._queues[self._bus or connection]

    def _send(self, connection: socket, message: bytes) -> None:
        self._replies(connection).append(message)


def _words(*numbers: int) -> bytes:
    return struct.pack(f">{len(numbers)}I", *numbers)
