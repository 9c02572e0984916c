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
    own_faults: ClassVar[tuple[str, ...]] = ()

    def __init__(self, sample: Sample) -> None:
        self.sample, self.clock = sample, sample.clock

    def commands(self, line: str) -> list[str]:
        """The commands in one line, which is in capitals."""
        return [command.strip() for command in line.split(";") if command.strip()]

    def respond(self, command: str) -> str | bytes | None:
        """Obey one command. Bytes go out with no terminator, and None is no reply at all."""
        with self.clock:
            return self.identity if command == "*IDN?" else self._respond(command)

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
def short_form(header: str) -> str:
    """``:SOURCE1:VOLTAGE?`` as ``SOUR1:VOLT?``: four letters, or three before a vowel."""
    return re.sub(
        r"[A-Z]{5,}", lambda word: word[0][: 3 if word[0][3] in "AEIOU" else 4], header.lstrip(":")
    )


def is_on(argument: str) -> bool:
    """The truth value of a switch's argument."""
    return {"1": True, "ON": True, "0": False, "OFF": False}[argument]
