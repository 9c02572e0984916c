"""The Markdown files of an export."""

import re
from pathlib import Path
from typing import Any

import jinja2

from mesoq.procedures import scores
from mesoq.procedures.verdict import DESCRIPTIONS

_MARKUP = re.compile(r"[\\`*_<>\[\]#|$&~]")


def write_text(path: Path, **content: Any) -> None:
    """Fill the template of this name. Whatever is filled in stays text."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("mesoq.procedures.export", "."),
        finalize=_as_text,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"shown": scores.shown, "label": scores.label, "flag": scores.flag_of}
    text = environment.get_template(f"{path.name}.j2").render(
        content, scores=scores, controls=DESCRIPTIONS
    )
    path.write_text(text, encoding="utf-8", errors="backslashreplace")


def _as_text(value: Any) -> Any:
    if hasattr(value, "__html__"):  # marked as safe
        return value
    return _MARKUP.sub(r"\\\g<0>", " ".join(str(value).splitlines()))
