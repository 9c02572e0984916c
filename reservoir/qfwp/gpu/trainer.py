"""Answer many trainings' requests at once on a GPU, so that each takes the steps it would alone.

The trainings go in groups, each on a stream to itself. While Python hands one group its answers
and collects its next requests, the card works for the others.
"""

import math
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numba import cuda

from mesoq.reservoir.qfwp.architecture import Architecture
from mesoq.reservoir.qfwp.gpu import kernel
from mesoq.reservoir.qfwp.gpu.kernel import JOB, SHARED_BYTES, TILE
from mesoq.reservoir.qfwp.gpu.tape import Tape, tape_for
from mesoq.reservoir.qfwp.progress import Trained
from mesoq.reservoir.qfwp.requests import Descent, Errors, Request
from mesoq.reservoir.qfwp.runners import DIGITAL
from mesoq.reservoir.qfwp.training import Training
from mesoq.reservoir.qfwp.variants import Factor

GROUPS_AT_ONCE = 8
MOST_IN_A_GROUP = 256
GROUP_BYTES = 2**27  # unless one training alone needs more
ROUNDS_AT_ONCE = 400_000  # for one block in one launch: some tenths of a second


def train_together(
    trainings: Sequence[Training],
    device: int = 0,
    precision: str = "fp64",
    tick: Callable[[], object] = lambda: None,
) -> Iterator[tuple[int, Trained]]:
    """Each training's index and result, as it finishes. All have one input and one output.

    A training runs the digital control if that is its circuit, and else the exact circuit.
    ``tick`` is called after each launch. If it raises, each training can be taken up again.
    """
    real = np.dtype({"fp64": np.float64, "fp32": np.float32}[precision])
    with cuda.gpus[device]:
        waiting, running = deque(_grouped(trainings, real)), deque[_Group]()
        while waiting or running:
            if waiting and len(running) < GROUPS_AT_ONCE:
                group = _Group({n: trainings[n] for n in waiting.popleft()}, real)
            else:
                group = running.popleft()
            finished = group.turn()
            if group.requests:
                running.append(group)
            yield from finished
            tick()


def _tape(training: Training) -> Tape:
    shape, digital = training.architecture.shape, training.circuit == DIGITAL
    if shape.qubits > (most := shape.readout + 2 * shape.layers + 2):  # the rest change nothing
        shape = shape._replace(qubits=most)
    return tape_for(shape, digital, kernel.THREADS // TILE)


def _slot_bytes(training: Training, real: np.dtype[Any]) -> int:
    return _tape(training).slots * TILE * real.itemsize


def _most_steps(training: Training) -> int:
    """A step of the recurrence costs about as much as a round of the tape, and Adam as fifty."""
    rounds = len(_tape(training).rounds) + training.examples.window + 50
    return max(1, ROUNDS_AT_ONCE // (rounds * math.ceil(training.recipe.batch / TILE)))


def _grouped(trainings: Sequence[Training], real: np.dtype[Any]) -> Iterator[list[int]]:
    """The indices of trainings that can share a launch, and mostly their batches too."""
    keys = []
    for training in trainings:
        slot_bytes = _slot_bytes(training, real)
        launch = training.circuit == DIGITAL, slot_bytes > SHARED_BYTES, training.recipe.adam
        keys.append(
            (
                launch,
                len(training.schedule.fitted),
                training.examples.window,
                training.seed,
                slot_bytes,
            )
        )
    most = min(MOST_IN_A_GROUP, math.ceil(len(trainings) / 4))
    group, used = list[int](), 0
    for n in sorted(range(len(keys)), key=keys.__getitem__):
        model, (launch, windows, _, _, slot_bytes) = trainings[n].architecture, keys[n]
        needed = slot_bytes + 8 * (7 * model.size + model.line_size**2 + 2 * windows)
        if group and (
            launch != keys[group[0]][0] or len(group) == most or used + needed > GROUP_BYTES
        ):
            yield group
            group, used = [], 0
        group.append(n)
        used += needed
    if group:
        yield group


class _Heap:
    """Arrays laid end to end."""

    def __init__(self) -> None:
        self.parts: list[Any] = []
        self.size = 0
        self._places: dict[int, int] = {}

    def append(self, array: Any) -> int:
        """Add an array, and say where it starts."""
        self.parts.append(array)
        self.size += array.size
        return int(self.size - array.size)

    def place(self, array: Any) -> int:
        """Where an array starts, which is added unless this very one is there."""
        if id(array) not in self._places:
            self._places[id(array)] = self.append(array)
        return self._places[id(array)]

    def on_device(self, dtype: Any) -> Any:
        """All of them, and a margin for the kernel to read ahead into."""
        margin = np.zeros(6 * kernel.THREADS, dtype)
        return cuda.to_device(np.concatenate([*self.parts, margin], axis=None, dtype=dtype))


class _Mirror:
    """A page-locked array and its twin on the card, kept since freeing one stalls all streams."""

    def __init__(self, dtype: Any, stream: Any) -> None:
        self._dtype, self._stream = dtype, stream
        self._views: dict[int, tuple[Any, Any]] = {}  # Numba takes long to slice

    def views(self, size: int) -> tuple[Any, Any]:
        """The first ``size`` entries of each."""
        if size not in self._views:
            if size > (largest := max(self._views, default=0)):
                here = cuda.pinned_array(size, self._dtype)
                self._views = {size: (here, cuda.device_array(size, self._dtype))}
            else:
                here, there = self._views[largest]
                self._views[size] = here[:size], there[:size]
        return self._views[size]

    def sent(self, heap: _Heap) -> Any:
        """A heap's arrays, on their way to the card."""
        here, there = self.views(heap.size)
        np.concatenate([part.ravel() for part in heap.parts], out=here)
        there.copy_to_device(here, self._stream)
        return there


class _Group:
    """Trainings that share each launch. ``requests`` holds those that the card is working on."""

    def __init__(self, trainings: dict[int, Training], real: np.dtype[Any]) -> None:
        self._trainings, self._stream = trainings, cuda.stream()
        self._asking = {
            n: training.requests(_most_steps(training)) for n, training in trainings.items()
        }
        self.requests: dict[int, Request] = {}
        self._mirrors = [_Mirror(kind, self._stream) for kind in (JOB, np.int32, float, float)]
        self._adam = next(iter(trainings.values())).recipe.adam

        tables, data = _Heap(), _Heap()
        models = {}
        scratch = slots = 0
        self._jobs: dict[int, tuple[int, ...]] = {}
        for n, training in trainings.items():
            model, tape, examples = training.architecture, _tape(training), training.examples
            if model not in models:
                models[model] = _model_fields(model, tape, tables)
            job = models[model] | {"window": examples.window, "batch": training.recipe.batch}
            job["series_at"] = data.place(examples.inputs)
            job["targets_at"] = data.place(examples.wanted)
            sizes = model.head_rows, job["angles"], model.line_size + 1, model.size
            for name, size in kernel.scratch_sizes(*sizes).items():
                job[name] = scratch
                scratch += size
            job["slots_at"] = slots
            slots += tape.slots * TILE
            self._jobs[n] = tuple(job[name] for name in kernel.TRAINING)
        self._tables, self._data = tables.on_device(np.int32), data.on_device(real)
        self._scratch = cuda.device_array(scratch)
        self._shared = max(_slot_bytes(training, real) for training in trainings.values())
        self._spill = cuda.device_array(slots, real) if self._shared > SHARED_BYTES else None

    def turn(self) -> list[tuple[int, Trained]]:
        """Hand out the last launch's answers, and launch again. Returns what has finished."""
        answers = self._answers() if self.requests else dict.fromkeys(self._asking)
        self.requests, finished = {}, []
        for n, answer in answers.items():
            try:
                self.requests[n] = self._asking[n].send(answer)
            except StopIteration as end:
                finished.append((n, end.value))
        if self.requests:
            self._launch()
        return finished

    def _launch(self) -> None:
        jobs = []
        rows, given = _Heap(), _Heap()
        self._ends = [0]
        for n, request in self.requests.items():
            # The kernel writes into a state, so each request has its copy.
            given_at, rows_at = given.append(request[0]), rows.place(request.rows)
            count = len(request.rows)
            if isinstance(request, Descent):
                given.append(request.rates)
                tested = len(request.tested), rows.place(request.tested)
                asked = kernel.DESCENT, request.done, count, rows_at, *tested
                size = tested[0] + request.state.size + 1
            elif isinstance(request, Errors):
                asked, size = (kernel.ERRORS, 0, 0, 0, count, rows_at), count
            else:
                asked = kernel.PRODUCTS, 0, count, rows_at, 0, 0
                size = (self._trainings[n].architecture.line_size + 1) ** 2
            jobs.append((*self._jobs[n], *asked, given_at, self._ends[-1]))
            self._ends.append(self._ends[-1] + size)
        orders = _Heap()
        orders.append(np.array(jobs, np.int64).view(JOB))
        sent = list(map(_Mirror.sent, self._mirrors, (orders, rows, given)))
        self._found, found = self._mirrors[-1].views(self._ends[-1])
        arguments = sent[0], self._adam, (self._tables, self._data, *sent[1:], found, self._scratch)
        blocks = len(jobs), kernel.THREADS, self._stream
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*under-utilization")  # other groups fill the card
            if self._spill is None:
                kernel.in_shared_memory[*blocks, self._shared](*arguments)
            else:
                kernel.spilled[blocks](*arguments, self._spill)
        found.copy_to_host(self._found, self._stream)

    def _answers(self) -> dict[int, Any]:
        self._stream.synchronize()
        answers: dict[int, Any] = {}
        for (n, request), (start, end) in zip(
            self.requests.items(), pairwise(self._ends), strict=True
        ):
            found = np.array(self._found[start:end])
            if isinstance(request, Descent):
                tested = len(request.tested)
                answers[n] = found[tested:-1].reshape(3, -1), float(found[-1]), found[:tested, None]
            else:
                rows = len(found) if isinstance(request, Errors) else math.isqrt(len(found))
                answers[n] = found.reshape(rows, -1)
        return answers


def _model_fields(model: Architecture, tape: Tape, tables: _Heap) -> dict[str, int]:
    """What a job says of its model. The model's tables join the heap."""
    rule, shape, rows = model.rule, model.shape, model.layers + model.qubits
    starts = np.cumsum([0, *shape.cone_widths()])
    sizes = ("qubits", "layers", "readout", "head_rows", "size")
    return {name: getattr(model, name) for name in sizes} | {
        "write": rule.write,
        "keep": rule.keep,
        "new_row": rows if rule.write == Factor.NEW else 0,
        "old_row": 0 if rule.keep == Factor.ONE else model.head_rows - rows,
        "angles": int(starts[-1]),
        "rounds": len(tape.rounds),
        "value_rounds": tape.value_rounds,
        "tape_at": tables.place(tape.rounds),
        "results_at": tables.place(np.array(tape.results)),
        "cone_at": tables.place(np.argwhere(shape.cone())),
        "layers_at": tables.place(starts),
    }
