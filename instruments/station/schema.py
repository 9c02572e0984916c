"""Strict models for what a station file says, and plain words for what is wrong with it."""

from collections.abc import Iterable, Mapping
from datetime import date
from difflib import get_close_matches
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
)

from mesoq.errors import InputError

_MOST_SHOWN = 6  # problems in one line


class Problems(InputError):
    """Several causes in one line; ``mesoq check`` prints them one below the other."""

    def __init__(self, problems: Iterable[str]) -> None:
        self.problems = list(dict.fromkeys(problems))
        shown = self.problems[:_MOST_SHOWN]
        if more := len(self.problems) - len(shown):
            shown.append(f"and {more} more")
        super().__init__("; ".join(shown))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.problems,)  # so that it survives the way back from a worker


def problems_in(error: BaseException) -> list[str]:
    """The causes that an error gives."""
    return error.problems if isinstance(error, Problems) else [str(error)]


def _as_text(value: object) -> object:
    """YAML reads ``cooldown: 3`` as a number and ``cooldown: 2026-05-04`` as a date."""
    return str(value) if isinstance(value, int | float | date) else value


def _no_truth_value(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"must be a plain number, not {str(value).lower()}")
    return value


def _is_ordered(bounds: tuple[float, float]) -> tuple[float, float]:
    low, high = bounds
    if low >= high:
        raise ValueError(f"must be [lowest, highest], not [{low:g}, {high:g}]")
    return bounds


_NUMERIC = BeforeValidator(_no_truth_value)
Number = Annotated[float, Field(allow_inf_nan=False), _NUMERIC]
Positive = Annotated[float, Field(allow_inf_nan=False, gt=0), _NUMERIC]
NotNegative = Annotated[float, Field(allow_inf_nan=False, ge=0), _NUMERIC]
Range = Annotated[tuple[Number, Number], AfterValidator(_is_ordered)]
Count = Annotated[int, Field(ge=0), _NUMERIC]
Text = Annotated[str, BeforeValidator(_as_text), Field(min_length=1, max_length=200)]
Name = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_]{0,39}$")]


_KNOWN_KEYS: set[str] = set()


class Strict(BaseModel):
    """Settings that refuse an unknown key and a key left without a value."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        _KNOWN_KEYS.update(cls.model_fields)

    @field_validator("*", mode="before")
    @classmethod
    def _has_a_value(cls, value: object) -> object:
        if value is None:
            raise ValueError("no value")
        return value


Model = TypeVar("Model", bound=BaseModel)

_WORDS = {  # by the first word of the error's type
    "float": "must be a plain number, in the unit that its name gives",
    "int": "must be a whole number",
    "model": "must be a block of keys and values",
    "dict": "must be a block of keys and values",
    "tuple": "must be written as [lowest, highest]",
}


def checked(model: type[Model], given: object, where: str) -> Model:
    """Validate ``given``, or raise every problem with its place."""
    try:
        return model.model_validate(given)
    except ValidationError as error:
        raise Problems(_in_words(item, where) for item in error.errors()) from None


def _in_words(error: Mapping[str, Any], where: str) -> str:
    place = ".".join([where, *(str(part) for part in error["loc"] if part != "[key]")])
    match error["type"]:
        case "extra_forbidden":
            return f"{place} is an unknown key{_hint(str(error['loc'][-1]))}"
        case _ if error["input"] is None:
            return f"{place} has no value"
        case "missing":
            return f"{place} is missing"
        case "value_error":
            return f"{place}: {error['ctx']['error']}"
        case "too_long" if error["ctx"]["field_type"] == "Tuple":
            return f"{place} {_WORDS['tuple']}, with decimal points, not {error['input']!r:.60}"
        case "string_pattern_mismatch":
            return f"{place} is no valid name: use letters, digits and underscores, a letter first"
    words = _WORDS.get(error["type"].split("_")[0]) or error["msg"].replace("Input should", "must")
    return f"{place} {words}, not {error['input']!r:.60}"


def _hint(key: str) -> str:
    if key == "initial_value":
        return ": opening a station never writes a voltage"
    if key in _KNOWN_KEYS:
        return " at this level"
    near = get_close_matches(key, sorted(_KNOWN_KEYS), n=1)
    return f" (did you mean {near[0]}?)" if near else ""
