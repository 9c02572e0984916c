"""The circuit in torch, on the CPU or on an NVIDIA GPU."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from mesoq.errors import FaultError, InputError
from mesoq.simulators.engine import Description, Shape, checked_batch, checked_weights
from mesoq.simulators.engines.torch_chain import chain_for, readings
from mesoq.typing import Floats

MAX_LAYERS = 8  # each further one costs eight times the time; several inputs count as one more
MAX_QUBITS = 1000
PRECISIONS = {"fp64": torch.float64, "fp32": torch.float32}
_POOLED_STREAMS = 32  # torch hands out so many in turn
_streams: WeakKeyDictionary[torch.cuda.CUDAGraph, torch.cuda.Stream] = WeakKeyDictionary()


class Recording(NamedTuple):
    run: Callable[[], None]
    stream: torch.cuda.Stream | None


class TorchEngine:
    def __init__(self, device: str = "cpu", precision: str = "fp64") -> None:
        if precision not in PRECISIONS:
            raise InputError(f"precision is fp64 or fp32, not {precision!r}")
        self.device, self.precision = _device(device), precision
        self.dtype = PRECISIONS[precision]
        # With its gradients, each number of the chain takes some 50 bytes.
        self.numbers_at_once = 2**21  # on a CPU more would only leave its cache
        if self.device.type == "cuda":
            self.numbers_at_once = torch.cuda.get_device_properties(self.device).total_memory // 200

    def describe(self) -> Description:
        return Description(engine="torch", target=str(self.device), precision=self.precision)

    def circuits(self, shape: Shape) -> tuple[int, int]:
        shape.check()
        layers = MAX_LAYERS - (shape.features > 1)
        for name, most in (("layers", layers), ("qubits", MAX_QUBITS)):
            if (asked := getattr(shape, name)) > most:
                raise InputError(f"the torch engine takes at most {most} {name}, not {asked}")
        return 1, 1

    def rows_at_once(self, shape: Shape, further_numbers: int = 0) -> int:
        numbers = chain_for(shape, self.dtype, self.device).numbers + further_numbers
        return max(1, self.numbers_at_once // numbers)

    def tensor(self, array: ArrayLike) -> Tensor:
        return torch.tensor(np.asarray(array), dtype=self.dtype, device=self.device)

    def forward_torch(self, x: Tensor, angles: Tensor, shape: Shape) -> Tensor:
        """(..., features), (..., the light cone's angles) -> (..., readout), where x is."""
        rows = torch.cat([angles, x], -1).flatten(0, -2).to(self.device, self.dtype)
        values = readings(chain_for(shape, self.dtype, self.device), rows)
        return values.view(*x.shape[:-1], shape.readout).to(x.device, x.dtype)

    def record(self, step: Callable[[], None]) -> Recording:
        """Run ``step`` once, and ready it for ``replay``. It must not wait for the device."""
        if self.device.type != "cuda":
            step()
            return Recording(step, None)
        graph, stream = torch.cuda.CUDAGraph(), _free_stream(self.device)
        _streams[graph] = stream
        self._wait()
        with torch.cuda.device(self.device), torch.cuda.stream(stream):
            step()  # what is set up on first use cannot be recorded
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                step()
        return Recording(graph.replay, stream)

    def replay(self, counts: Mapping[Recording, int], tick: Callable[[], object]) -> None:
        """Run each step so many times. A GPU overlaps different ones, and needs no Python."""
        self._wait()
        try:
            for done in range(max(counts.values(), default=0)):
                for (run, stream), count in counts.items():
                    if done < count:
                        with torch.cuda.stream(stream) if stream else nullcontext():
                            run()
                tick()
        finally:
            self._wait()

    def expectations(self, x: ArrayLike, theta: ArrayLike, readout: int = 4) -> Floats:
        inputs, angles, shape = checked_batch(x, theta, readout)
        values = np.empty((len(inputs), readout))
        for rows in self._parts(len(inputs), shape):
            given = self.tensor(inputs[rows]), self.tensor(angles[rows, shape.cone()])
            values[rows] = self.forward_torch(*given, shape).numpy(force=True)
        return values

    def gradients(
        self, x: ArrayLike, theta: ArrayLike, weights: ArrayLike
    ) -> tuple[Floats, Floats]:
        factors = checked_weights(weights, theta)
        inputs, angles, shape = checked_batch(x, theta, factors.shape[1])
        by_x, by_theta = np.empty(inputs.shape), np.zeros(angles.shape)
        for rows in self._parts(len(inputs), shape):
            arrays = inputs[rows], angles[rows, shape.cone()]
            with torch.enable_grad():
                given = [self.tensor(array).requires_grad_() for array in arrays]
                values = self.forward_torch(given[0], given[1], shape)
                # Torch warns if cuBLAS is the first that its gradients' thread calls.
                slopes = torch.autograd.grad((values * self.tensor(factors[rows])).sum(), given)
            by_x[rows], by_theta[rows, shape.cone()] = (own.numpy(force=True) for own in slopes)
        return by_x.reshape(np.shape(x)), by_theta

    def _wait(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)

    def _parts(self, count: int, shape: Shape) -> list[slice]:
        self.circuits(shape)
        size = self.rows_at_once(shape)
        return [slice(start, start + size) for start in range(0, count, size)]


def _free_stream(device: torch.device) -> torch.cuda.Stream:
    """A graph's end frees its stream's cuBLAS workspace, under any other graph on that stream."""
    for _ in range(_POOLED_STREAMS):
        if (stream := torch.cuda.Stream(device)) not in _streams.values():
            return stream
    raise FaultError(f"all {_POOLED_STREAMS} streams of {device} are busy with other grids")


def _device(name: str) -> torch.device:
    kind, colon, number = name.partition(":")
    if name != "cpu" and (kind != "cuda" or (colon and not number.isdecimal())):
        raise InputError(f"the torch device is cpu, cuda or cuda:N, not {name!r}")
    if kind == "cuda" and int(number or 0) >= (found := torch.cuda.device_count()):
        why = f"{found} were found" if torch.version.cuda else "this torch was built without CUDA"
        raise InputError(f"the torch device {name} needs an NVIDIA GPU, and {why}")
    return torch.device(name)
