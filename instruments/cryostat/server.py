"""One virtual instrument on a loopback socket, behind a link that can be slow or faulty."""

import random
import re
import select
import struct
import sys
import threading
import time
from collections import deque
from collections.abc import Collection
from contextlib import nullcontext, suppress
from io import BufferedIOBase
from socket import IPPROTO_TCP, SHUT_RDWR, SO_LINGER, SOL_SOCKET, TCP_NODELAY, create_server, socket

from mesoq.instruments.cryostat.device import Device
from mesoq.instruments.cryostat.faults import REPLY_FAULTS, WRITE_FAULTS
from mesoq.instruments.guard.threads import Callback

_LONGEST_LINE = 1 << 20
_BLOCK = re.compile(rb"[^#]* #([1-6])")  # then so many digits, which count the bytes that follow
_GREETING = "Welcome. Type HELP for a list of commands."
_GREETS_AFTER_S = 0.25  # QCoDeS discards what comes sooner, and the AMI 430's driver needs it


class Server:
    """Serves a device on 127.0.0.1. With ``one_client``, a second client waits its turn.

    It avoids the addresses ``taken``, to which an earlier rack's status or watcher still refers.
    """

    def __init__(
        self,
        device: Device,
        seed: str,
        after_reply: Callback,
        one_client: bool = False,
        taken: Collection[str] = (),
    ) -> None:
        self.device = device
        self._options = device.options
        self._after_reply = after_reply
        self.faults: deque[str] = deque()  # each strikes one of the next replies
        self.write_faults: deque[str] = deque()
        self.struck: list[str] = []
        self.writes: deque[str] = deque(maxlen=10_000)  # the latest commands that were no queries
        self.silent = self.refuses = False
        self.held_writes = 0
        self._release = threading.Event()
        self._random = random.Random(seed)
        self._busy = threading.Lock()  # an instrument does one thing at a time
        self._admitted = threading.Lock() if one_client else nullcontext()
        self._connections: set[socket] = set()
        self._lost: set[socket] = set()
        while True:
            self._listener = create_server(("127.0.0.1", 0))
            self.port: int = self._listener.getsockname()[1]
            if self.address not in taken:
                break
            self._listener.close()
        threading.Thread(target=self._accept, daemon=True).start()

    @property
    def address(self) -> str:
        """Its VISA address."""
        return f"TCPIP::127.0.0.1::{self.port}::SOCKET"

    @property
    def clients(self) -> int:
        """How many connections are open."""
        return len(self._connections)

    def close(self) -> None:
        """Stop listening, and hang up."""
        with suppress(OSError):
            self._listener.shutdown(SHUT_RDWR)
        self._listener.close()
        self.hang_up()

    def hang_up(self) -> None:
        """End every open connection."""
        for connection in list(self._connections):
            with suppress(OSError):
                connection.shutdown(SHUT_RDWR)

    def lose_power(self) -> None:
        """Hang up, and forget whatever was on its way. The caller holds the device's clock."""
        self._lost = self._connections.copy()
        self.hang_up()

    def suffer(self, kind: str) -> None:
        """Begin a fault of the link."""
        if kind in REPLY_FAULTS:
            self.faults.append(kind)
        elif kind in WRITE_FAULTS:
            self.write_faults.append(kind)
        elif kind == "silent":
            self.silent = True
        else:
            self.refuses = True
            self.hang_up()

    def release_writes(self) -> None:
        """Let the writes that are held up arrive now."""
        release = self._release
        self._release = threading.Event()
        release.set()

    def heal(self) -> None:
        """End the lasting faults, and forget those that have not struck yet."""
        self.silent = self.refuses = False
        self.faults.clear()
        self.write_faults.clear()
        self.release_writes()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                connection, _ = self._listener.accept()
                self._connections.add(connection)
                threading.Thread(target=self._serve, args=(connection,), daemon=True).start()

    def _serve(self, connection: socket) -> None:
        with suppress(OSError, ValueError), connection, connection.makefile("rb") as stream:
            connection.setsockopt(IPPROTO_TCP, TCP_NODELAY, 1)
            with self._admitted:
                if not self.refuses:
                    self._converse(connection, stream)
        self._connections.discard(connection)

    def _converse(self, connection: socket, stream: BufferedIOBase) -> None:
        if self.device.greeting:
            select.select([connection], [], [], min(_GREETS_AFTER_S, self._options.timeout / 4))
        for greeting in () if self.silent else self.device.greeting:
            self._send(connection, self._terminated(greeting))
        self._listen(connection, stream)

    def _listen(self, connection: socket, stream: BufferedIOBase) -> None:
        while line := _read_line(stream):
            commands = self.device.commands(line)
            if not self.silent and self._arrives(commands):
                with self._busy:
                    self._obey(connection, commands)

    def _arrives(self, commands: list[str]) -> bool:
        """A delayed write holds up its own connection only, and lands even if that has closed."""
        moving = self.device.moving
        if not (self.write_faults and moving and any(re.match(moving, each) for each in commands)):
            return True
        fault = self.write_faults.popleft()
        self.struck.append(fault)
        if fault == "delayed":
            release = self._release
            self.held_writes += 1
            release.wait(self._options.write_delay or 2.5 * self._options.timeout)
            self.held_writes -= 1
        return fault != "lost"

    def _obey(self, connection: socket, commands: list[str]) -> None:
        # The instrument acts in the middle of the round trip.
        half_way = self._options.latency / 2 if any("?" in command for command in commands) else 0.0
        replies: list[str | bytes] = []
        if wait := half_way + sum(map(self.device.seconds_for, commands)):
            time.sleep(wait)
        for command in commands:
            if "?" not in command:
                self.writes.append(command[:200])
            # For a command that it does not know, a real one sets an error bit and is silent.
            with self.device.clock, suppress(ValueError, LookupError):
                if connection in self._lost:
                    raise ConnectionResetError
                if (reply := self.device.respond(command)) is not None:
                    replies.append(reply)
        if half_way:
            time.sleep(half_way)
        texts = [reply for reply in replies if isinstance(reply, str)]
        if self.device.joins_replies and len(texts) == len(replies) > 1:
            replies = [";".join(texts)]
        for reply in replies:
            self._reply(connection, reply)
            self._after_reply()

    def _reply(self, connection: socket, reply: str | bytes) -> None:
        fault = self.faults.popleft() if self.faults else None
        if not fault and self._random.random() < self._options.fault_rate:
            fault = self._random.choice(REPLY_FAULTS)
        if fault:
            self.struck.append(fault)
        if fault == "late":
            time.sleep(1.3 * self._options.timeout)
        elif fault == "garbled":
            at = self._random.randrange(len(reply) or 1)
            if isinstance(reply, bytes):  # no client could tell damaged numbers from sound ones
                reply = reply[:at]
            else:
                reply = reply[:at] + self._random.choice(["\xfe", "#", "\x00?"]) + reply[at + 1 :]
        elif fault == "greeting":
            self._send(connection, self._terminated(_GREETING))
        elif fault == "reset":
            linger = struct.pack("HH" if sys.platform == "win32" else "ii", 1, 0)
            connection.setsockopt(SOL_SOCKET, SO_LINGER, linger)
            raise ConnectionResetError
        if fault != "dropped":
            self._send(connection, reply if isinstance(reply, bytes) else self._terminated(reply))

    def _terminated(self, line: str) -> bytes:
        return (line + self.device.terminator).encode("latin-1", "replace")

    def _send(self, connection: socket, message: bytes) -> None:
        with suppress(OSError):  # the commands of a client that has left are still obeyed
            connection.sendall(message)


def _read_line(stream: BufferedIOBase) -> str:
    """The next line in capitals, with a binary block as # and hexadecimal; empty at the end."""
    line = stream.readline(_LONGEST_LINE)
    if block := _BLOCK.match(line):
        first = block.end() + int(block[1])
        end = first + int(line[block.end() : first])
        if len(line) <= end:  # the block held a newline
            line += stream.read(end - len(line)) + stream.readline(_LONGEST_LINE)
        line = line[: block.end() - 1] + line[first:end].hex().encode() + line[end:]
    return line.decode("ascii", "replace").upper()
