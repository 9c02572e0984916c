"""The encodings ``masked`` and ``pixels``, whose masks are drawn and not trained."""

from collections.abc import Callable

from mesoq.reservoir.speech.recognition import ClipMethod, ClipModel
from mesoq.reservoir.task import Method, Settings, Task
from mesoq.reservoir.temporal.model import RowMethod, RowModel
from mesoq.reservoir.temporal.sequences import SequenceMethod, SequenceModel

MODELS = ClipModel, RowModel, SequenceModel
_BY_KIND: dict[str, Callable[[Settings], Method]] = {
    "clips": ClipMethod,
    "rows": RowMethod,
    "sequences": SequenceMethod,
}


def build(task: Task, settings: Settings) -> Method:
    """The method for this kind of inputs."""
    return _BY_KIND[task.kind](settings)
