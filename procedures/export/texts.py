"""The Markdown files of an export."""

import re
from pathlib import Path
from typing import Any

from jinja2 import StrictUndefined, Undefined

from mesoq.procedures.report import templates

_MARKUP = re.compile(r"[\\`*_<>\[\]#|$&~]")


class _NeverBlank(Undefined):
    """What a result lacks may be asked for, but never printed as nothing."""

    __str__ = StrictUndefined.__str__


def write_text(path: Path, **content: Any) -> None:
    """Fill the template of this name. Whatever is filled in stays text."""
    texts = templates(__package__, finalize=_as_text, undefined=_NeverBlank, trim_blocks=True)
    text = texts.get_template(f"{path.name}.j2").render(content)
    path.write_text(text, encoding="utf-8", errors="backslashreplace")


def _as_text(value: Any) -> Any:
    if hasattr(value, "__html__"):  # marked as safe
        return value
    return _MARKUP.sub(r"\\\g<0>", " ".join(str(value).splitlines()))
