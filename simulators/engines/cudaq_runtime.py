"""Importing CUDA-Q without its side effects, and taking turns at its one global target."""

import ctypes
import multiprocessing
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from mesoq.errors import FaultError, InputError, MesoqError
from mesoq.simulators.engines.lasting_thread import on_lasting_thread

_turn = threading.RLock()
_last_set: list[object] = []


def installation() -> Path:
    """The folder that holds CUDA-Q, found without importing it."""
    spec = find_spec("cudaq")
    if spec is None or spec.origin is None:
        raise InputError(
            'CUDA-Q is not installed; in the clone, run pip install ".[cudaq]" '
            "(it exists for Linux and Arm macOS, so use WSL on Windows)"
        )
    return Path(spec.origin).parents[1]


@on_lasting_thread
def library() -> Any:
    """The module ``cudaq``, imported once."""
    with _turn:
        cudaq, importer = _imported()
    if importer != os.getpid():
        raise FaultError("CUDA-Q hangs in a forked process; start workers with the spawn method")
    return cudaq


@cache
def _imported() -> tuple[Any, int]:
    installation()
    if find_spec("triton"):
        # Torch's optimisers load Triton, whose LLVM aborts the process if CUDA-Q's came first.
        import_module("triton")
    # On import CUDA-Q parses any command line that holds "-target" or "--emulate", even inside a
    # file's name, and sets how multiprocessing starts its workers.
    arguments = sys.argv
    start = multiprocessing.get_start_method(allow_none=True)
    sys.argv = ["python"]
    try:
        with warnings.catch_warnings(action="ignore"), _keeping_ctrl_c():
            import cudaq
    except ImportError as error:
        raise InputError(f"CUDA-Q is installed but cannot be imported: {error}") from error
    finally:
        sys.argv = arguments
        multiprocessing.set_start_method(start, force=True)
    return cudaq, os.getpid()


@contextmanager
def _keeping_ctrl_c() -> Iterator[None]:
    """CUDA-Q's own handler exits at once, with no checkpoint written and no gate parked.

    It is set behind Python's back, and Python's signal module serves the main thread only.
    """
    sigaction = ctypes.CDLL(None).sigaction
    before = ctypes.create_string_buffer(1024)
    sigaction(signal.SIGINT, None, before)
    try:
        yield
    finally:
        sigaction(signal.SIGINT, before, None)


@on_lasting_thread
def require_gpu(target: str) -> None:
    """has_target() is true without a GPU, and some targets then abort the process."""
    if not library().num_available_gpus():
        raise InputError(f"the CUDA-Q target {target} needs an NVIDIA GPU, and none was found")


@contextmanager
def on_target(name: str, options: Mapping[str, Any], *, keep: bool = True) -> Iterator[Any]:
    """CUDA-Q, set to this target and free of noise, whatever was done with it before.

    Enter it on a lasting thread. Without ``keep`` the target is reset afterwards, so that no
    later code reaches it by accident.
    """
    with _turn:
        cudaq = library()
        try:
            if _last_set != [name, options, _state(cudaq)]:
                _last_set.clear()
                cudaq.set_target(name, **options)
                _last_set.extend([name, dict(options), _state(cudaq)])
            cudaq.cudaq_runtime.unset_noise()
            yield cudaq
        except MesoqError:
            raise
        except (RuntimeError, MemoryError) as error:
            cause = " ".join(str(error).split())[:300] or type(error).__name__
            raise FaultError(f"CUDA-Q failed on the target {name}: {cause}") from error
        finally:
            # A noisy observe that raises leaves its noise on.
            cudaq.cudaq_runtime.unset_noise()
            if not keep:
                _last_set.clear()
                cudaq.reset_target()


def _state(cudaq: Any) -> tuple[object, ...]:
    target = cudaq.get_target()
    thread = threading.get_ident()  # each thread has its own simulator
    return thread, target.name, target.simulator, target.platform, target.is_emulated()
