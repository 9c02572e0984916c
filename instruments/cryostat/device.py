"""What every virtual instrument is, and the spelling rules of SCPI."""

import re
from abc import ABC, abstractmethod
from functools import lru_cache
from typing import ClassVar

from mesoq.instruments.cryostat.sample import Sample


class Device(ABC):
    """An instrument that is wired to the sample, and answers its own commands."""

    driver: ClassVar[str]  # the stock QCoDeS class that speaks to it
    identity: str
    terminator = "\n"
    greeting: ClassVar[tuple[str, ...]] = ()  # the lines that a new client gets
    joins_replies = True  # several queries on one line get one line of replies
    transports: ClassVar[tuple[str, ...]] = ()  # those that it has besides a socket
    flags_replies = True  # a serial poll tells whether a reply is waiting
    own_faults: ClassVar[tuple[str, ...]] = ()
    # Replies about settings that play no part here, by the question's header without its digits.
    idle_replies: ClassVar[dict[str, str]] = {}

    def __init__(self, sample: Sample) -> None:
        self.sample = sample
        self.clock = sample.clock

    def commands(self, line: str) -> list[str]:
        """The commands in one line, which is in capitals."""
        return [command.strip() for command in line.split(";") if command.strip()]

    def respond(self, command: str) -> str | bytes | None:
        """Obey one command. Bytes go out with no terminator, and None is no reply at all."""
        if command == "*IDN?":
            return self.identity
        if (reply := self.idle_replies.get(_without_digits(command.partition(" ")[0]))) is not None:
            return reply
        with self.clock:
            return self._respond(command)

    def leave_behind(self) -> None:  # noqa: B027
        """Take on settings that an earlier experiment might have left, and mesoq must cope with."""

    def seconds_for(self, command: str) -> float:
        """How long the instrument works before it answers."""
        return 0.0

    def moves(self, command: str) -> bool:
        """Whether a command changes what reaches the sample."""
        return False

    def suffer(self, kind: str) -> None:
        """Begin one of ``own_faults``."""
        raise LookupError(kind)

    def heal(self) -> None:  # noqa: B027
        """End every lasting fault."""

    @abstractmethod
    def _respond(self, command: str) -> str | bytes | None:
        """A ValueError or LookupError stands for a command that is not understood."""


@lru_cache(maxsize=4096)
def _without_digits(header: str) -> str:
    return re.sub(r"\d", "", short_form(header))


@lru_cache(maxsize=4096)
def short_form(header: str) -> str:
    """``:SOURCE1:VOLTAGE?`` as ``SOUR1:VOLT?``: four letters, or three before a vowel."""
    return re.sub(
        r"[A-Z]{5,}", lambda word: word[0][: 3 if word[0][3] in "AEIOU" else 4], header.lstrip(":")
    )


def is_on(argument: str) -> bool:
    """The truth value of a switch's argument."""
    return {"1": True, "ON": True, "0": False, "OFF": False}[argument]
