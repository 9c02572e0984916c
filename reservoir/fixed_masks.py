"""The encodings ``masked`` and ``pixels``, whose masks are drawn and not trained."""

from collections.abc import Callable

from mesoq.reservoir.speech.recognition import ClipMethod, ClipModel
from mesoq.reservoir.task import Method, Settings, Task
from mesoq.reservoir.temporal.model import RowMethod, RowModel

MODELS = ClipModel, RowModel
_BY_KIND: dict[str, Callable[[Settings], Method]] = {"clips": ClipMethod, "rows": RowMethod}


def build(task: Task, settings: Settings) -> Method:
    """The method for this kind of inputs."""
    return _BY_KIND[task.kind](settings)
