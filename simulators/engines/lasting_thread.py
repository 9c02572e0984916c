"""CUDA-Q keeps pointers into the thread that last used it, and crashes once that has ended."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import cache, wraps
from queue import SimpleQueue
from typing import Any, ParamSpec, TypeAlias, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Tasks: TypeAlias = SimpleQueue[tuple[Callable[[], Any], Future[Any]]]
_NAME = "mesoq-cudaq"
_starting = threading.Lock()


def on_lasting_thread(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Run on the main thread if called there, and else on one that never ends."""

    @wraps(function)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        thread = threading.current_thread()
        if thread is threading.main_thread() or thread.name == _NAME:
            return function(*arguments, **options)
        answer: Future[Result] = Future()
        with _starting:
            _tasks(os.getpid()).put((lambda: function(*arguments, **options), answer))
        return answer.result()

    return call


@cache
def _tasks(process: int) -> Tasks:
    tasks: Tasks = SimpleQueue()
    threading.Thread(target=_serve, args=[tasks], name=_NAME, daemon=True).start()
    return tasks


def _serve(tasks: Tasks) -> None:
    while True:
        task, answer = tasks.get()
        try:
            answer.set_result(task())
        except BaseException as error:
            answer.set_exception(error)
