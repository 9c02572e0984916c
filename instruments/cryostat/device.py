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
    faults: ClassVar[tuple[str, ...]] = ()  # those that it can suffer, besides its link's
    moving: ClassVar[str | None] = None  # a pattern for the commands that move something
    leftovers: tuple[str, ...] = ()  # an earlier experiment's commands, to be coped with
    # Replies about settings that play no part here, by the question's header without its digits.
    idle_replies: ClassVar[dict[str, str]] = {}

    def __init__(self, sample: Sample) -> None:
        self.sample = sample
        self.clock = sample.clock
        self.options = sample.options

    def commands(self, line: str) -> list[str]:
        """The commands in one line, which is in capitals."""
        return [command.strip() for command in line.split(";") if command.strip()]

    def respond(self, command: str) -> str | bytes | None:
        """Obey one command. Bytes go out with no terminator, and None is no reply at all."""
        header, _, argument = command.replace(" ?", "?").partition(" ")
        if header == "*IDN?":
            return self.identity
        if (reply := self.idle_replies.get(re.sub(r"\d", "", short_form(header)))) is not None:
            return reply
        with self.clock:
            return self._respond(header, argument)

    def carry_out(self, *commands: str) -> None:
        """Obey commands that came from no client."""
        for command in commands:
            self.respond(command)

    def seconds_for(self, command: str) -> float:
        """How long the instrument works before it answers."""
        return 0.0

    def suffer(self, kind: str) -> None:  # noqa: B027
        """Begin one of ``faults``. The caller holds the clock."""

    def heal(self) -> None:  # noqa: B027
        """End every lasting fault."""

    @abstractmethod
    def _respond(self, header: str, argument: str) -> str | bytes | None:
        """A ValueError or LookupError stands for a command that is not understood."""


@lru_cache(maxsize=4096)
def short_form(header: str) -> str:
    """``:SOURCE1:VOLTAGE?`` as ``SOUR1:VOLT?``: four letters, or three before a vowel."""
    return re.sub(
        r"[A-Z]{5,}", lambda word: word[0][: 3 if word[0][3] in "AEIOU" else 4], header.lstrip(":")
    )


def is_on(argument: str) -> bool:
    """The truth value of a switch's argument."""
    return {"1": True, "ON": True, "0": False, "OFF": False}[argument]


def approach(value: float, target: float, reach: float) -> float:
    """Where a value gets to on its way to the target, if it may move by ``reach``."""
    return min(max(target, value - reach), value + reach)
