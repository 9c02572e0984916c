"""Finding and reading a station file, strictly: QCoDeS only warns about a slip."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field
from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode
from ruamel.yaml.reader import ReaderError

from mesoq.errors import InputError
from mesoq.files import AnyPath
from mesoq.instruments.station.schema import Number, Problems, Strict, checked, problems_in

StationPath = AnyPath | None
PACKAGED = Path(str(files("mesoq.stations")))
MOST_BYTES = 256_000
MOST_VALUES = 50_000
MOST_LEVELS = 20


class Entry(BaseModel):
    """One instrument as the file gives it. Only ``StationFile.entry`` checks it."""

    model_config = ConfigDict(extra="allow", frozen=True, defer_build=True)

    type: Any = ""
    init: Any = Field(default_factory=dict)


class ParameterOptions(Strict):
    """What QCoDeS lets a station file say about one parameter of an instrument."""

    source: str | None = None  # under add_parameters: the parameter that this one stands for
    alias: str | None = None
    label: str | None = None
    unit: str | None = None
    scale: Number | None = None
    offset: Number | None = None
    step: Number | None = None
    inter_delay: Number | None = None
    post_delay: Number | None = None
    limits: tuple[float, float] | None = None
    monitor: bool = False
    initial_value: Any = None


class CheckedEntry(Strict):
    """An instrument that mesoq is about to open, with the keys that QCoDeS knows."""

    type: str
    driver: str | None = None  # older files give the module here, and only the class as type
    address: str | None = None
    port: int | None = None
    enable_forced_reconnect: bool = False
    init: dict[str, Any] = Field(default_factory=dict)
    parameters: dict[str, ParameterOptions] = Field(default_factory=dict)
    add_parameters: dict[str, ParameterOptions] = Field(default_factory=dict)

    @property
    def class_path(self) -> str:
        """The dotted name of its driver."""
        return f"{self.driver}.{self.type}" if self.driver else self.type

    @property
    def arguments(self) -> dict[str, Any]:
        """What QCoDeS would pass to the constructor."""
        return self.init | self.model_dump(include={"address", "port"}, exclude_none=True)

    def refuse_initial_values(self, name: str) -> None:
        """Refuse each option that would write to the instrument on opening."""
        if found := [
            f"{name}.{parameter} has an initial_value, which QCoDeS writes as a jump at each load"
            for parameter, options in (self.parameters | self.add_parameters).items()
            if options.initial_value is not None
        ]:
            raise Problems(found)


class _Layout(Strict):
    instruments: dict[Any, Any]


@dataclass(frozen=True)
class StationFile:
    """The instruments of a station file by name, and the file's path if it has one."""

    entries: Mapping[str, Entry]
    path: Path | None = None

    @classmethod
    def of(cls, content: object, path: Path | None) -> "StationFile":
        """From parsed YAML. The entries that mesoq never opens are the lab's own business."""
        if isinstance(content, Mapping) and "instruments" in content:
            content = {"instruments": content["instruments"]}
        entries = {}
        for name, given in checked(_Layout, content, "station").instruments.items():
            keys = given.items() if isinstance(given, Mapping) else ()
            entries[str(name)] = Entry.model_validate(
                {str(key): value for key, value in keys if value is not None or key != "init"}
            )
        return cls(entries, path)

    def located(self, path: str) -> Path:
        """A path that the file gives. A relative one starts at the file."""
        folder = self.path.parent if self.path else Path()
        return (folder / Path(path).expanduser()).resolve()

    def entry(self, name: str) -> CheckedEntry:
        """The entry of this name, with every key checked."""
        if name not in self.entries:
            raise InputError(f"no instrument is named {name} (there are {', '.join(self.entries)})")
        return checked(CheckedEntry, self.entries[name].model_dump(exclude_unset=True), name)


def find_station(path: StationPath = None) -> Path:
    """The given file, else ./station.yaml, else the packaged simulator."""
    if path is None:
        local = Path("station.yaml")
        return local.resolve() if os.path.lexists(local) else PACKAGED / "simulator.yaml"
    if not Path(path).is_file():
        raise InputError(f"the station file {path} does not exist")
    return Path(path).resolve()


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Put the file's path before the first problem that is found within."""
    try:
        yield
    except InputError as error:
        first, *rest = problems_in(error)
        raise Problems([f"{path}: {first}", *rest]) from None


def read_station(path: Path) -> StationFile:
    """Parse a station file. Raises ``InputError`` for bad YAML, and past the limits on size."""
    try:
        with path.open("rb") as file:
            content = file.read(MOST_BYTES + 1)
        if len(content) > MOST_BYTES:
            raise InputError(f"a station file may hold at most {MOST_BYTES // 1000} kB")
        yaml = YAML(typ="safe", pure=True)
        yaml.max_depth = MOST_LEVELS + 1  # the values are a level too
        root = yaml.compose(content)
        if root is None:
            raise InputError("the file is empty")
        _check_nodes(root)
        return StationFile.of(yaml.load(content), path)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}") from None
    except MaxDepthExceededError:
        raise InputError(f"a station file may nest at most {MOST_LEVELS} levels deep") from None
    except ReaderError:
        raise InputError("this is not UTF-8 text; save it as UTF-8") from None
    except (YAMLError, ValueError, TypeError, AssertionError) as error:
        mark = getattr(error, "problem_mark", None)
        line = f" at line {mark.line + 1}" if mark else ""
        cause = " ".join(str(getattr(error, "problem", error)).split())
        if "\N{NO-BREAK SPACE}".encode() in content:
            cause += "; the file holds a no-break space, as text from a web page does"
        raise InputError(f"not valid YAML{line}: {cause}") from None


def _check_nodes(root: Node) -> None:
    """Count with aliases expanded, and find keys given twice, which a merge would hide."""
    waiting = [root]
    for _ in range(MOST_VALUES):
        node = waiting.pop()
        if isinstance(node, SequenceNode):
            waiting += node.value
        elif isinstance(node, MappingNode):
            seen = set()
            for key, value in node.value:
                place = f"line {key.start_mark.line + 1}"
                if not isinstance(key.value, str):
                    raise InputError(f"{place}: a key must be a plain word")
                if key.value in seen:
                    raise InputError(f"{place}: the key {key.value!r} is given twice")
                seen.add(key.value)
                waiting.append(value)
        if not waiting:
            return
        if len(waiting) > MOST_VALUES:
            break
    raise InputError(f"a station file may hold at most {MOST_VALUES:,} values, aliases expanded")
